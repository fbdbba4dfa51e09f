import { get, send } from "../api.js";
import { button } from "../ui/button.js";
import { formDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { download } from "../ui/download.js";
import { labelled } from "../ui/fields.js";
import { card, pageHeader } from "../ui/layout.js";
import { attempt } from "../ui/toast.js";

export function definitionsPage() {
  const part = (/** @type {string} */ title, /** @type {string} */ text, /** @type {HTMLElement} */ action) =>
    card(title, h("div", { class: "card-body stack" }, h("p", {}, text), h("div", {}, action)));
  return h(
    "div",
    { class: "stack" },
    pageHeader({ title: "Definitions", below: "Everything but the messages, in RabbitMQ's JSON format." }),
    h(
      "div",
      { class: "columns" },
      part(
        "Export",
        "Virtual hosts, users, permissions, limits, policies, queues, exchanges and bindings. The file holds password hashes.",
        button("Export definitions", exportAll, { icon: "download" }),
      ),
      part(
        "Import",
        "A file from Warren or RabbitMQ. It is taken whole or not at all, and whatever Warren cannot take is named.",
        button("Import definitions", importFile, { icon: "upload" }),
      ),
    ),
  );
}

function exportAll() {
  return attempt(async () => download("definitions.json", JSON.stringify(await get(["definitions"]), null, 2)));
}

function importFile() {
  const file = h("input", { type: "file", accept: ".json,application/json", required: true });
  formDialog({
    title: "Import definitions",
    body: [labelled("File", file), h("p", {}, "Users, permissions and policies with the same names are replaced.")],
    submit: "Import",
    async action() {
      await send("POST", ["definitions"], { body: file.files?.[0] });
      return "Imported the definitions.";
    },
  });
}
