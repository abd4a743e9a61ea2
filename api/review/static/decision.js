// The decision form: its draft, its claim on the case, and the guard against accidental decisions.

import { loadDraft, removeDraft, saveDraft } from "./drafts.js";

// Must exceed the typing timeout in shortcuts.js, so that an early key press never takes effect.
const ARMING_DELAY_MS = 800;
const CLAIM_RENEWAL_INTERVAL_MS = 60_000;

export function setUpDecisionForm(form, evidenceShown) {
  restoreDraft(form);
  guardSubmission(form, evidenceShown);
  if (form.dataset.claimUrl) renewClaimOnActivity(form);
}

function restoreDraft(form) {
  const { jobId, ownDecision } = form.dataset;
  const draft = loadDraft(jobId);
  if (draft?.decision && draft.decision === ownDecision) {
    removeDraft(jobId);
  } else if (draft) {
    form.note.value = draft.note;
    const notice = document.querySelector("#unsaved-decision");
    if (notice) notice.hidden = !draft.decision;
  }
  form.note.addEventListener("input", () => saveDraft(jobId, { note: form.note.value }));
}

/** Accept a decision only after the evidence was visible, with no attempt, for ARMING_DELAY_MS. */
function guardSubmission(form, evidenceShown) {
  const buttons = form.querySelectorAll("button[name=decision]");
  const hint = form.querySelector("#early-decision");
  let state = "loading";
  let timer;

  function setState(nextState) {
    state = nextState;
    for (const button of buttons) button.ariaDisabled = String(state !== "armed");
  }

  function restartArmingTimer() {
    if (state !== "waiting") return;
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(setState, ARMING_DELAY_MS, "armed");
  }

  setState("loading");
  for (const button of buttons) {
    button.disabled = false;
    button.addEventListener("shortcutdown", restartArmingTimer);
  }
  document.addEventListener("visibilitychange", restartArmingTimer);
  evidenceShown.then(() => {
    setState("waiting");
    restartArmingTimer();
  });

  form.addEventListener("submit", (event) => {
    if (state === "armed") {
      setState("submitted");
      saveDraft(form.dataset.jobId, { note: form.note.value, decision: event.submitter.value });
      return;
    }
    event.preventDefault();
    hint.hidden = state === "submitted";
    restartArmingTimer();
  });
}

/** The claim of a moderator who has left the page idle expires. */
function renewClaimOnActivity(form) {
  let renewedAt = Date.now();

  async function renewClaim() {
    if (Date.now() - renewedAt < CLAIM_RENEWAL_INTERVAL_MS) return;
    renewedAt = Date.now();
    const body = new URLSearchParams({ csrf_token: form.csrf_token.value });
    // A failed renewal is retried at the next interval. A decision never depends on the claim.
    const response = await fetch(form.dataset.claimUrl, { method: "POST", body }).catch(() => null);
    if (!response?.ok) return;
    const notice = document.querySelector("#claim");
    const { message } = response.redirected
      ? { message: "Your session has expired. Reload to sign in again; your note is kept." }
      : await response.json();
    notice.textContent = message ?? "";
    notice.hidden = !message;
  }

  for (const type of ["pointermove", "pointerdown", "keydown", "wheel"]) {
    addEventListener(type, renewClaim, { capture: true, passive: true });
  }
}
