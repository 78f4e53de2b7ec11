// Buttons and forms call the REST API. What comes back is only ever set as text.
{
  const problem = document.getElementById("problem");

  const call = async (method, path, body, type = "application/json") => {
    const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content, "Content-Type": type };
    const response = await fetch(path, { method, headers, body });
    if (response.status === 401) location.assign("/login");
    if (!response.ok) throw new Error((await response.json()).detail);
    return response.status === 204 ? null : response.json();
  };

  const attempt = async (button, action) => {
    button.disabled = problem.hidden = true;
    try {
      await action();
    } catch (error) {
      problem.textContent = error.message;
      problem.hidden = false;
    }
    button.disabled = false;
    document.dispatchEvent(new Event("changed"));
  };

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

  const forms = {
    async pacing(form) {
      const given = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, Number(value)]);
      await call("PATCH", form.dataset.patch, JSON.stringify(Object.fromEntries(given)));
      form.reset();
    },

    async invite(form) {
      const { name, replace } = form.elements;
      const body = JSON.stringify({ name: name.value.trim(), replace: replace.checked });
      const invitation = await call("POST", "/api/v1/invitations", body);
      const file = new Blob([JSON.stringify(invitation, null, 2)]);
      element("a", { href: URL.createObjectURL(file), download: `${invitation.name}.invite` }).click();
      form.reset();
    },

    async check(form) {
      const { file, clients, dropout } = form.elements;
      const findings = document.getElementById("findings");
      findings.hidden = true;
      let changed = false;
      form.oninput = () => (changed = findings.hidden = true);
      // Read once, so that what is submitted is what was checked.
      const job = await file.files[0].arrayBuffer();
      const query = new URLSearchParams({ clients: clients.value || 0, dropout: dropout.value / 100 });
      const check = await call("POST", `/api/v1/checks?${query}`, job, "application/yaml");
      findings.querySelector("h2").textContent = `${check.name}, with ${check.clients} clients`;
      findings.querySelector("dl").replaceChildren(
        ...check.findings.flatMap(({ topic, words }) => {
          const className = topic === "Warning" || words.startsWith("OFF") ? "warn" : "";
          return [element("dt", { textContent: topic, className }), element("dd", { textContent: words })];
        }),
      );
      findings.querySelector("button").onclick = ({ target }) =>
        attempt(target, async () => {
          const { id } = await call("POST", "/api/v1/jobs", job, "application/yaml");
          findings.hidden = true;
          location.assign(`/jobs/${id}`);
        });
      findings.hidden = changed;
    },
  };

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.id) return;
    event.preventDefault();
    attempt(form.querySelector("button"), () => forms[form.id](form));
  });

  document.addEventListener("click", ({ target }) => {
    const { post, then, confirm: question } = target.dataset;
    if (!post || (question && !confirm(question))) return;
    attempt(target, async () => {
      await call("POST", post);
      if (then) location.assign(then);
    });
  });
}
