// Files that are chosen, or dropped anywhere on the page, are submitted as jobs.

let isChooserOpen = false;

/** Whether a reload would discard files that are being chosen, dragged, uploaded or listed. */
export function isUploadActive() {
  const hasSelection = document.querySelector("#upload")?.file.files.length > 0;
  return isChooserOpen || hasSelection || !!document.querySelector(".dropping, #uploads[open]");
}

export function setUpUploads(form) {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  for (const type of ["click", "cancel", "change"]) {
    form.file.addEventListener(type, () => (isChooserOpen = type === "click"));
  }
  form.file.addEventListener("change", () => submitFiles(form));
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dropping");
    form.file.files = event.dataTransfer.files;
    submitFiles(form);
  });
  // The input is usable before this module loads, so its `change` event may already have fired.
  submitFiles(form);
}

/** Open the case of a single file. List several files in a dialog, each with its link or error. */
async function submitFiles(form) {
  const files = [...form.file.files];
  const dialog = document.querySelector("#uploads");
  if (files.length === 0) return;
  if (files.length === 1 && !dialog.open) return form.submit();
  dialog.showModal();
  const rows = files.map((file) => {
    const row = dialog.querySelector("template").content.firstElementChild.cloneNode(true);
    row.querySelector("a").textContent = file.name;
    return dialog.querySelector("ol").appendChild(row);
  });
  form.reset();
  for (const [index, file] of files.entries()) {
    const [link, status] = rows[index].children;
    try {
      link.href = await uploadFile(form, file);
      status.textContent = "Submitted";
    } catch (error) {
      status.textContent = error.message;
      status.className = "error";
    }
  }
}

async function uploadFile(form, file) {
  const body = new FormData(form);
  body.set("file", file);
  const headers = { Accept: "application/json" };
  const response = await fetch(form.action, { method: "POST", body, headers });
  if (response.status === 202) return response.headers.get("Location");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  throw new Error(page.querySelector("[role=alert]")?.textContent ?? `HTTP ${response.status}`);
}
