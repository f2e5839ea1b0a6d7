// The files of a job's form: dropping them, and choosing among their variables.

import { Refused } from "../api.js";
import { element } from "../dom.js";

const hasVariables = ({ name }) => /\.(mat|npz)$/i.test(name);

function acceptDrops(zone, input) {
  for (const kind of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(kind, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", kind === "dragover");
      if (kind !== "drop" || !event.dataTransfer.files.length) return;
      input.files = event.dataTransfer.files;
      input.dispatchEvent(new Event("change", { bubbles: true }));
    });
  }
}

export class Recordings {
  // `onChange` is called when other files or variables are chosen.
  constructor(form, onChange) {
    this.form = form;
    this.inputs = [...form.querySelectorAll("[type=file]")];
    for (const input of this.inputs) {
      const [zone, list] = [input.closest("label"), `${form.id}-${input.name}-variables`];
      const variable = element("input", { name: `${input.name}_variable`, list, autocomplete: "off" });
      const choice = element("label", { hidden: "" }, `Variable that holds ${input.name}`, variable);
      choice.append(element("datalist", { id: list }));
      zone.after(choice);
      acceptDrops(zone, input);
      variable.addEventListener("input", onChange);
      input.addEventListener("change", () => {
        this.offerVariables(input);
        onChange();
      });
    }
  }

  variableOf(input) {
    return this.form.elements[`${input.name}_variable`];
  }

  // One file may hold both signals, so without a file of its own, d may name a variable in that of x.
  sourcesOf(input) {
    const shared = input.name === "d" && !input.files.length;
    return shared ? [...this.form.elements.x.files].filter(hasVariables).slice(0, 1) : [...input.files];
  }

  offerVariables(changed) {
    for (const input of this.inputs) {
      const variable = this.variableOf(input);
      variable.parentElement.hidden = !this.sourcesOf(input).some(hasVariables);
      if (input !== changed && input.files.length) continue;
      variable.value = "";
      variable.list.replaceChildren();
    }
  }

  // Each file with its name for the server, which reads `capture.mat:rx` as the variable rx.
  uploadsOf(input) {
    const variable = this.variableOf(input).value.trim();
    const files = variable ? this.sourcesOf(input) : [...input.files];
    return files.map((file) => [file, variable && hasVariables(file) ? `${file.name}:${variable}` : file.name]);
  }

  get title() {
    const named = this.inputs.map((input) => [input.name, this.uploadsOf(input).map(([, name]) => name)]);
    const given = named.filter(([, names]) => names.length);
    return given.map(([field, names]) => (given.length > 1 ? `${field}: ` : "") + names.join(", ")).join("; ");
  }

  get body() {
    const body = new FormData(this.form);
    for (const input of this.inputs) {
      for (const name of [input.name, this.variableOf(input).name]) body.delete(name);
      for (const upload of this.uploadsOf(input)) body.append(input.name, ...upload);
    }
    // The server's `format` would also override what a file's name says.
    body.set("default_format", body.get("format"));
    body.delete("format");
    return body;
  }

  // When the server cannot tell which variable is meant, it lists them. They become the field's choices.
  explained(error) {
    const [, file, names] = error.message.match(/^(.+) holds the arrays (.+); choose one/) ?? [];
    const isOpen = (input) => this.sourcesOf(input).some(({ name }) => name === file) && !this.variableOf(input).value;
    const errors = this.inputs.filter(isOpen).map((input) => {
      const variable = this.variableOf(input);
      variable.list.replaceChildren(...names.split(", ").map((name) => element("option", {}, name)));
      return { loc: [variable.name], msg: `${file} holds the arrays ${names}; choose one` };
    });
    return errors.length ? new Refused(error.status, { errors }) : error;
  }
}
