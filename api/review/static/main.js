// The entry point of every page.

import { setUpDecisionForm } from "./decision.js";
import { clearDrafts, removeDraft } from "./drafts.js";
import { setUpShortcuts } from "./shortcuts.js";
import { isUploadActive, setUpUploads } from "./uploads.js";
import { setUpViewer } from "./viewer.js";

const RELOAD_INTERVAL_MS = 1000;

const acknowledgement = document.querySelector("[data-decided-job]");
if (acknowledgement) removeDraft(acknowledgement.dataset.decidedJob);
document.querySelector("#sign-out")?.addEventListener("submit", clearDrafts);
// A page from the back/forward cache has a stale decision, claim and session.
addEventListener("pageshow", (event) => event.persisted && location.reload());

setUpShortcuts();
const uploadForm = document.querySelector("#upload");
if (uploadForm) setUpUploads(uploadForm);
if (document.querySelector("#job-progress")) {
  const timer = setInterval(() => {
    if (isUploadActive()) return;
    clearInterval(timer); // another reload would abort one that takes longer than the interval
    location.reload();
  }, RELOAD_INTERVAL_MS);
}

const viewer = document.querySelector("#viewer");
const evidenceShown = viewer ? setUpViewer(viewer) : Promise.resolve();
const decisionForm = document.querySelector("#decision");
if (decisionForm) setUpDecisionForm(decisionForm, evidenceShown);
