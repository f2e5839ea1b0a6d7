// Reading a snapshot or a model from a file that the user has chosen.

// Far above the server's default limit for a request, and far below a recording that is chosen by mistake.
const MOST_BYTES = 256 << 20;

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// A snapshot stays text: written again from here, its numbers could differ, and it would not go on with the same bits.
export async function readSaved(input) {
  const [file] = input.files;
  // So that choosing the same file again counts as a change.
  input.value = "";
  const text = file.size <= MOST_BYTES ? await file.text() : "";
  const saved = parsed(text);
  if (saved?.format === "steadytap-snapshot") return { name: file.name, kind: "snapshot", text };
  // The result of an identification or a predistortion has its model inside.
  const model = saved?.model ?? saved;
  if (model?.format === "steadytap-model") return { name: file.name, kind: "model", text: JSON.stringify(model) };
  throw new Error(`${file.name} is neither a snapshot nor a model, or is only part of one.`);
}
