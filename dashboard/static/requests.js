// Calls the REST API, and tells the person what came of it. What comes back is only ever set as text.
const problem = document.getElementById("problem");
const notice = document.getElementById("notice");
const NO_ANSWER = "The coordinator did not answer, so the change may not have been made. Try again once it is back.";

// An error whose message is written for people. Any other is the browser's own.
export class Refusal extends Error {}

export const signInAgain = () => {
  location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
};

export const call = async (method, path, body, type = "application/json") => {
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content, "Content-Type": type };
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Refusal(NO_ANSWER);
  });
  if (response.status === 401) {
    // A page that does not update may hold text that was typed, and leaving it would lose that.
    if (document.querySelector("main[data-live]")) signInAgain();
    throw new Refusal("You are signed out. Copy anything that you have typed, and reload the page to sign in.");
  }
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Refusal(answer?.detail ?? "The coordinator failed to answer properly. Its log has the cause.");
};

const show = (banner, words) => {
  banner.firstElementChild.textContent = words;
  banner.hidden = false;
};

export const confirmChange = (words) => show(notice, words);

export const clearMessages = () => {
  problem.hidden = notice.hidden = true;
};

// The button keeps the focus meanwhile, which a disabled one would not.
const busy = new WeakSet();
export const attempt = async (button, action) => {
  if (busy.has(button)) return;
  busy.add(button);
  button.setAttribute("aria-busy", "true");
  clearMessages();
  try {
    await action();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    show(problem, error.message);
  } finally {
    busy.delete(button);
    button.removeAttribute("aria-busy");
  }
};

export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

document.addEventListener("click", ({ target }) => {
  if ("dismiss" in target.dataset) clearMessages();
});
document.addEventListener("input", clearMessages);
// The banner that says so stays for as long as it is true. A complaint of one lost request should not outlast it.
document.addEventListener("answering", () => {
  if (problem.firstElementChild.textContent === NO_ANSWER) {
    problem.firstElementChild.textContent = "";
    problem.hidden = true;
  }
});
