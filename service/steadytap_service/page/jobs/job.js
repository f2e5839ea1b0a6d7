// A form that sends recordings to the server, and follows the job until its result is shown.

import { Refused, noAnswer, send } from "../api.js";
import { byId, fromTemplate } from "../dom.js";
import { clearProblems, onSubmit } from "../forms.js";
import { Recordings } from "./recordings.js";
import { ResultPanel } from "./result.js";

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => ({ done: true }));
  let rest = "";
  for (let part = await read(); !part.done; part = await read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function resultOf(job, body, signal, showProgress) {
  const options = { headers: { Accept: "application/x-ndjson" }, signal };
  const started = Date.now();
  let result = null;
  showProgress("uploading");
  for await (const line of linesOf(await send("POST", `/v1/${job}`, body, options))) {
    if (line.detail) throw new Refused(line.status, line);
    if (line.result) result = line.result;
    else showProgress(`${line.stage}, ${Math.round((Date.now() - started) / 1000)} s`);
  }
  signal.throwIfAborted();
  if (!result) throw noAnswer();
  return result;
}

// `job` names the view and the route. `describe` turns a result into what its panel shows.
// Returns a function that starts the job.
export function connectJob(job, labels, describe) {
  const form = byId(`${job}-form`);
  const submit = form.querySelector("button");
  submit.before(fromTemplate("job-reading"));
  submit.after(fromTemplate("job-progress"));
  const [progress, cancel] = [form.querySelector("[role=status]"), form.querySelector(".cancel")];
  const panel = new ResultPanel(byId(job), labels);
  let running = null;
  // A result, or a job under way, belongs to the files that were chosen when it began.
  const recordings = new Recordings(form, () => {
    running?.abort();
    panel.hide();
  });
  for (const input of recordings.inputs) input.addEventListener("change", () => clearProblems(form));

  const ended = onSubmit(form, async () => {
    const { title, body } = recordings;
    running = new AbortController();
    panel.hide();
    cancel.hidden = false;
    try {
      const result = await resultOf(job, body, running.signal, (stage) => (progress.textContent = stage));
      panel.show(title, result, describe(result, title));
    } catch (error) {
      if (!running.signal.aborted) throw recordings.explained(error);
    } finally {
      progress.textContent = "";
      cancel.hidden = true;
    }
  });
  cancel.addEventListener("click", () => {
    running.abort();
    submit.focus();
  });
  return async () => {
    await ended();
    form.requestSubmit();
  };
}
