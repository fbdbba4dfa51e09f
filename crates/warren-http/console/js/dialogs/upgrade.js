import { send } from "../api.js";
import { formDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";

export function finishUpgrade() {
  formDialog({
    title: "Finish upgrade",
    body: h("p", {}, "The cluster switches to the new build's version. After that, no node can be rolled back. Clients stay connected."),
    submit: "Finish upgrade",
    destructive: true,
    async action() {
      await send("POST", ["cluster", "finish-upgrade"]);
      return "Finished the upgrade.";
    },
  });
}
