// A goal's diff: load its pieces, and collect comments on its lines. They are kept in the browser until they are sent.

function reviewOf(diff) {
  const [form, list, pending] = ["revision", "comments", "pending"].map((id) => document.getElementById(id));
  const { goal, commit } = diff.dataset;
  const key = `comments on ${goal}`;
  let comments = JSON.parse(localStorage.getItem(key) ?? "[]");
  const written = () => comments.filter((one) => one.text.trim());
  const boxes = new Map();

  function save() {
    localStorage.setItem(key, JSON.stringify(written()));
    list.replaceChildren(...written().map(listed));
    pending.hidden = !written().length;
    pending.textContent = `${written().length} ${written().length === 1 ? "comment" : "comments"} to send`;
  }

  function listed(comment) {
    const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
    const [item, button] = [make("li", ""), Object.assign(make("button", "Remove"), { type: "button" })];
    button.onclick = () => drop(comment);
    item.append(make("code", `${comment.path}:${comment.line}`), make("span", comment.text), button);
    return item;
  }

  function drop(comment) {
    comments = comments.filter((one) => one !== comment);
    boxes.get(comment)?.remove();
    save();
  }

  const placeOf = (row) => ({
    path: row.closest(".file").dataset.path,
    line: Number(row.firstChild.textContent),
    removed: row.className === "removed",
    code: row.lastChild.textContent,
  });

  function openBox(row, comment) {
    const box = document.getElementById("comment").content.firstElementChild.cloneNode(true);
    const [text, button] = box.children;
    text.value = comment.text;
    const leave = (isKept) => {
      row.firstChild.focus();
      if (!isKept) drop(comment);
    };
    text.addEventListener("input", () => {
      comment.text = text.value;
      save();
    });
    text.addEventListener("keydown", (event) => event.key === "Escape" && leave(text.value.trim()));
    button.addEventListener("click", () => leave(false));
    boxes.set(comment, box);
    row.after(box);
    return box;
  }

  const loader = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && load(entry.target)),
    { rootMargin: "800px" },
  );

  // Each piece is one stop for the Tab key, and the arrows move within it.
  function prepare(root) {
    for (const more of root.querySelectorAll("[data-more]")) loader.observe(more);
    for (const piece of root.querySelectorAll(".lines")) piece.querySelector("button")?.setAttribute("tabindex", 0);
    const homeless = comments.filter((one) => !boxes.has(one));
    for (const button of homeless.length ? root.querySelectorAll(".lines > div:not(.comment) > button") : []) {
      const place = Object.entries(placeOf(button.parentNode));
      const comment = homeless.find((one) => place.every(([name, value]) => one[name] === value));
      if (comment) openBox(button.parentNode, comment);
    }
  }

  async function load(more) {
    if (more.disabled) return;
    more.disabled = true;
    const response = await fetch(more.dataset.more).catch(() => null);
    if (!response?.ok) return void Object.assign(more, { disabled: false, textContent: "Not loaded. Load the page again." });
    const file = more.parentNode;
    more.replaceWith(...new DOMParser().parseFromString(await response.text(), "text/html").body.children);
    prepare(file);
  }

  diff.addEventListener("click", ({ target }) => {
    if (target.dataset.more) return load(target);
    if (!target.matches(".lines > div:not(.comment) > button")) return;
    const row = target.parentNode;
    let box = row.nextElementSibling;
    if (box?.className !== "comment") box = openBox(row, comments[comments.push({ ...placeOf(row), text: "" }) - 1]);
    box.firstChild.focus();
  });

  diff.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !event.target.matches(".lines > div:not(.comment) > button")) return;
    const buttons = [...event.target.closest(".file").querySelectorAll(".lines > div:not(.comment) > button")];
    buttons[buttons.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  });

  // The diff is never swapped under its reader: an accept names the commit that they saw.
  document.addEventListener("refreshed", () => {
    const isStale = document.getElementById("report").dataset.commit !== commit;
    if (isStale && !diff.querySelector(".file") && !form.elements.text.value) return location.reload();
    document.getElementById("stale").hidden = !isStale;
    const accept = document.querySelector("[data-op=goal_accept] .primary");
    if (accept) accept.textContent = `Accept ${commit.slice(0, 7)}`;
  });

  prepare(diff);
  save();
  return {
    argumentsFor: (one) => (one === form ? { comments: written() } : "namesCommit" in one.dataset ? { commit } : {}),
    sent(one) {
      if (one !== form) return;
      comments.forEach(drop);
      scrollTo(0, 0);
    },
  };
}

const diff = document.getElementById("diff");
export const review = diff && reviewOf(diff);
