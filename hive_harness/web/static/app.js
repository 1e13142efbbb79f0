// Sends forms to the API. Text from the hive is only ever set as text, or parsed from our own templates.

import { goLive, refresh } from "./live.js";
import { review } from "./review.js";

function toast(text, kind) {
  const note = Object.assign(document.createElement("p"), { className: `toast ${kind}`, textContent: text });
  note.onclick = () => note.remove();
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), kind === "good" ? 4000 : 20000);
}

function argumentsOf(form, submitter) {
  const values = {};
  for (const field of form.elements) {
    const counts = field.name && field.value !== "" && !field.disabled;
    if (counts && (field.tagName !== "BUTTON" || field === submitter)) {
      const plain = "json" in field.dataset ? JSON.parse(field.value) : field.value;
      values[field.name] = field.type === "number" ? field.valueAsNumber : plain;
    }
  }
  return { ...values, ...review?.argumentsFor(form) };
}

async function send(form, submitter) {
  const body = JSON.stringify(argumentsOf(form, submitter));
  const typed = [...form.querySelectorAll("textarea, input:not([type=hidden], [data-stays])")].map((one) => [one, one.value]);
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const response = await fetch(`/api/v1/${form.dataset.op}`, options);
  for (const warning of JSON.parse(response.headers.get("Hive-Warnings") ?? "[]")) toast(warning, "warn");
  if (!response.ok) {
    const { error, fix } = await response.json();
    return toast(fix ? `${error}; ${fix}` : error, "bad");
  }
  // What has been typed meanwhile stays.
  for (const [field, sent] of typed) if (field.value.startsWith(sent)) field.value = field.value.slice(sent.length);
  review?.sent(form);
  if (form.dataset.done) toast(form.dataset.done, "good");
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.op) return;
  event.preventDefault();
  // When the list has just moved, the press may have been meant for the call that stood there before.
  const mayBeAstray = event.submitter && form.closest(".moved");
  if (form.ariaBusy || mayBeAstray || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  for (const note of document.querySelectorAll(".toast.bad")) note.remove();
  form.ariaBusy = "true";
  await send(form, event.submitter).catch(() => toast("hive web does not answer, so that may not have been done.", "bad"));
  form.ariaBusy = null;
  refresh();
});

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || !target.form) return;
  event.preventDefault();
  if (target.tagName === "BUTTON") target.click();
  else target.form.requestSubmit();
});

for (const choice of document.querySelectorAll("[data-replaces]")) {
  const other = choice.form.elements[choice.dataset.replaces];
  const follow = () => (other.closest("label").hidden = other.disabled = choice.value !== "");
  choice.addEventListener("change", follow);
  follow();
}

goLive();
