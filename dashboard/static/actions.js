// What the buttons and forms of the live pages do.
import { refresh } from "./live.js";
import { attempt, call, confirmChange, element } from "./requests.js";

const forms = {
  async pacing(form) {
    const given = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, Number(value)]);
    await call("PATCH", form.dataset.patch, JSON.stringify(Object.fromEntries(given)));
    form.reset();
    const isCurrent = (await refresh()) && form.isConnected;
    confirmChange(`The job is updated. ${isCurrent ? document.getElementById("pacing-now").textContent : ""}`);
  },

  async invite(form) {
    const { name, replace } = form.elements;
    const body = JSON.stringify({ name: name.value.trim(), replace: replace.checked });
    const invitation = await call("POST", "/api/v1/invitations", body);
    const file = new Blob([JSON.stringify(invitation, null, 2)]);
    element("a", { href: URL.createObjectURL(file), download: `${invitation.name}.invite` }).click();
    form.reset();
    await refresh();
    confirmChange(`${invitation.name}.invite is downloaded. Send it to the site.`);
  },
};

document.addEventListener("submit", (event) => {
  const form = event.target;
  const action = forms[form.getAttribute("id")];
  if (!action) return;
  event.preventDefault();
  attempt(form.querySelector("button"), () => action(form));
});

document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    // By the second click of a double one the page may have changed, and another button may be under the pointer.
    if (button && (event.detail > 1 || button.getAttribute("aria-disabled"))) return event.preventDefault();
    const { post, then, done, confirm: question } = button?.dataset ?? {};
    if (!post || (question && !confirm(question))) return;
    attempt(button, async () => {
      await call("POST", post);
      if (then) return location.assign(then);
      await refresh();
      if (done) confirmChange(done);
    });
  },
);
