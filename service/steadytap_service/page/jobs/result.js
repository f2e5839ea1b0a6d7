// The panel that shows a job's result.

import { download, element, fromTemplate, showFigures } from "../dom.js";
import { onSubmit } from "../forms.js";
import { Plot } from "../plots/plot.js";
import { asName, startSession } from "../sessions/create.js";

export class ResultPanel {
  // `saveAs` names the file of a download. A result with a model has the button `start`, to start a session from it.
  constructor(section, { saveAs, start, sessionName }) {
    section.append(fromTemplate("result"));
    this.panel = section.lastElementChild;
    Object.assign(this.part("[value=start]"), { textContent: start, hidden: !start });
    onSubmit(this.part("form"), async ({ value: action }) => {
      const { result, title } = this;
      if (action === "start") await startSession({ model: result.model, name: asName(`${sessionName} (${title})`) });
      else download(saveAs, new Blob([JSON.stringify(result)], { type: "application/json" }));
    });
  }

  part(selector) {
    return this.panel.querySelector(selector);
  }

  hide() {
    this.panel.hidden = true;
  }

  // `plots` has a picture, or nothing, under each title. `details` are elements to put below them.
  show(title, result, { verdict, figures = {}, remark = "", plots, details = [] }) {
    Object.assign(this, { title, result });
    this.panel.hidden = false;
    this.part("h2").textContent = title;
    this.part(".verdict").replaceChildren(...verdict.split("\n").map((line) => element("p", {}, line)));
    showFigures(this.part(".figures"), figures);
    Object.assign(this.part(".remark"), { textContent: remark, hidden: !remark });
    this.part(".plots").replaceChildren();
    for (const [name, picture] of Object.entries(plots)) if (picture) new Plot(this.part(".plots"), name).show(picture);
    this.part(".details").replaceChildren(...details);
  }
}
