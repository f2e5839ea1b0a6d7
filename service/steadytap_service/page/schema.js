// The settings and their choices are the server's own, from its OpenAPI document.

import { element } from "./dom.js";

const kindsOf = (schema) => schema.anyOf?.flatMap(kindsOf) ?? [schema];
const choicesOf = (schema) => kindsOf(schema).flatMap((kind) => kind.enum ?? kind.const ?? []);
const options = (choices) => choices.map((choice) => element("option", {}, choice));

// Of a model, or of the bodies that a route takes.
function propertiesOf(document, owner) {
  const bodies = Object.values(document.paths[owner]?.post.requestBody.content ?? {}).map(({ schema }) => schema);
  const models = Object.entries(document.components.schemas).filter(([name]) => name.split("-")[0] === owner);
  return Object.assign({}, ...[...bodies, ...models.map(([, schema]) => schema)].map(({ properties }) => properties));
}

// Left empty, it keeps its default. A list or an object gets no field.
function fieldFor(name, schema) {
  const types = kindsOf(schema).map(({ type }) => type);
  const isNumber = types.includes("number") || types.includes("integer");
  const choices = types.includes("boolean") ? ["true", "false"] : choicesOf(schema);
  if (isNumber) return element("input", { name, "data-number": "", placeholder: schema.default ?? "automatic" });
  const unset = element("option", { value: "" }, types.includes("boolean") ? `default: ${schema.default}` : "default");
  if (choices.length) return element("select", { name }, unset, ...options(choices));
  return types.includes("string") ? element("input", { name }) : null;
}

export function fillForms(description) {
  for (const select of document.querySelectorAll("select[data-choices]")) {
    const [owner, setting] = select.dataset.choices.split(".");
    const schema = propertiesOf(description, owner)[setting];
    const present = [...select.options].map(({ value }) => value);
    const added = options(choicesOf(schema).filter((choice) => !present.includes(choice)));
    for (const option of added) option.defaultSelected = !present.length && option.value === schema.default;
    select.append(...added);
  }
  // These get a field for each setting that their form does not have yet.
  for (const place of document.querySelectorAll("[data-settings]")) {
    for (const [setting, schema] of Object.entries(propertiesOf(description, place.dataset.settings))) {
      const name = (place.dataset.prefix ?? "") + setting;
      const field = place.closest("form").elements[name] ? null : fieldFor(name, schema);
      if (field) place.append(element("label", { title: schema.description ?? "" }, setting, field));
    }
  }
}
