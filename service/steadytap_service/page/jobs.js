// A form that sends recordings to a job, and the result's model, which can be saved or started as a session.

import { Refused, call, noAnswer, send } from "./api.js";
import { byId, element, onSubmit } from "./dom.js";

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

function acceptDrops(form) {
  for (const zone of form.querySelectorAll(".drop")) {
    for (const kind of ["dragover", "dragleave", "drop"]) {
      zone.addEventListener(kind, (event) => {
        event.preventDefault();
        zone.classList.toggle("over", kind === "dragover");
        if (kind === "drop") zone.querySelector("input").files = event.dataTransfer.files;
      });
    }
  }
}

// `job` names the route and starts the ids of the form's parts. `shown` starts those of the result's.
export function connectJob(job, shown, sessionName, show) {
  const form = byId(`${job}-form`);
  const [progress, cancel] = [byId(`${job}-progress`), byId(`${job}-cancel`)];
  let model = null;
  let running = null;

  async function run(signal) {
    const options = { headers: { Accept: "application/x-ndjson" }, signal };
    const started = Date.now();
    let result = null;
    progress.textContent = "uploading";
    for await (const line of linesOf(await send("POST", `/v1/${job}`, new FormData(form), options))) {
      if (line.detail) throw new Refused(line.status, line);
      if (line.result) result = line.result;
      else progress.textContent = `${line.stage}, ${Math.round((Date.now() - started) / 1000)} s`;
    }
    if (!result) throw noAnswer();
    return result;
  }

  function present(result) {
    const download = byId(`${shown}-download`);
    model = result.model;
    byId(shown).hidden = false;
    byId(`${shown}-verdict`).replaceChildren(...result.verdict.split("\n").map((line) => element("p", {}, line)));
    show(result);
    URL.revokeObjectURL(download.href);
    download.href = URL.createObjectURL(new Blob([JSON.stringify(result)], { type: "application/json" }));
  }

  acceptDrops(form);
  onSubmit(form, async () => {
    running = new AbortController();
    byId(shown).hidden = true;
    cancel.hidden = false;
    try {
      present(await run(running.signal));
    } catch (error) {
      if (!running.signal.aborted) throw error;
    } finally {
      progress.textContent = "";
      cancel.hidden = true;
    }
  });
  cancel.addEventListener("click", () => {
    running.abort();
    byId(`${job}-start`).focus();
  });
  onSubmit(byId(`${shown}-actions`), async () => {
    const { id } = await call("POST", "/v1/sessions", { model, name: sessionName });
    location.hash = `#sessions/${id}`;
  });
}
