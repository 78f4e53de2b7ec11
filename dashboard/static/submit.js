// The page that checks a job and submits it. What is submitted is the very text that was checked.
import { Refusal, attempt, call, element } from "./requests.js";

const MOST_BYTES = 1 << 20;
const form = document.getElementById("check");
const findings = document.getElementById("findings");
const loaded = document.getElementById("loaded");
const { file: picker, text, clients, dropout } = form.elements;
const checkButton = form.querySelector("button");

// The file that the text is a copy of, until the text is edited.
let source = null;
let loading = Promise.resolve();
let edits = 0;

// FileReader heeds a byte-order mark, as the coordinator does. File.text() does not.
const textOf = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Refusal(`${file.name} cannot be read. Choose it again.`));
    reader.readAsText(file);
  });

const load = async (file) => {
  source = null;
  text.value = loaded.textContent = "";
  if (file.size > MOST_BYTES) throw new Refusal(`${file.name} is over the limit of 1 MiB, so it is no job file.`);
  const content = await textOf(file);
  if (content.includes("\ufffd")) throw new Refusal(`${file.name} is not UTF-8 text. Save it as UTF-8.`);
  text.value = content;
  source = file;
  loaded.textContent = `The text below is from ${file.name}.`;
};

// A browser lets a page read a file only as it was when it was chosen. So a read that fails means that it has changed.
const requireUnchanged = (file) =>
  textOf(file).catch(() => {
    throw new Refusal(`${file.name} has changed since you chose it. Choose it again, or edit the text here.`);
  });

const showFindings = (check, job) => {
  findings.querySelector("h2").textContent = `${check.name}, with ${check.clients} clients`;
  findings.querySelector("dl").replaceChildren(
    ...check.findings.flatMap(({ topic, words }) => {
      const className = topic === "Warning" || words.startsWith("OFF") ? "warn" : "";
      return [element("dt", { textContent: topic, className }), element("dd", { textContent: words })];
    }),
  );
  Object.assign(document.getElementById("refusal"), { textContent: check.refusal, hidden: !check.refusal });
  const button = findings.querySelector("button");
  button.hidden = Boolean(check.refusal);
  button.onclick = () =>
    attempt(button, async () => {
      const { id } = await call("POST", "/api/v1/jobs", job, "application/yaml");
      findings.hidden = true;
      // The job's page has the sites' refusals and the coordinator's notes, and keeps them.
      location.assign(`/jobs/${id}`);
    });
  findings.hidden = false;
  findings.focus();
};

form.addEventListener("input", ({ target }) => {
  edits += 1;
  findings.hidden = true;
  if (target === text) {
    source = null;
    loaded.textContent = "";
  }
});

picker.addEventListener("change", () => {
  const [file] = picker.files;
  // Emptied, since choosing the same file again would otherwise be no change.
  picker.value = "";
  if (file) loading = attempt(picker, () => load(file));
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(checkButton, async () => {
    findings.hidden = true;
    await loading;
    if (source) await requireUnchanged(source);
    if (!text.value.trim()) throw new Refusal("Choose a job file, or type its text.");
    const job = text.value;
    const editsBefore = edits;
    const query = new URLSearchParams({ clients: clients.value || 0, dropout: dropout.value / 100 });
    const check = await call("POST", `/api/v1/checks?${query}`, job, "application/yaml");
    if (edits === editsBefore) showFindings(check, job);
  });
});
