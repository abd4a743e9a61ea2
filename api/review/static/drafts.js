// Unsubmitted notes, by key and job. They outlive the page and the session, until sign-out.

const PREFIX = `clonespot-draft:${document.body.dataset.keyId}:`;
const MAX_AGE_MS = 7 * 24 * 3600 * 1000;

/** Return `{note, decision}` or null. `decision` is set if a submission was never acknowledged. */
export function loadDraft(jobId) {
  return JSON.parse(localStorage.getItem(PREFIX + jobId));
}

export function saveDraft(jobId, draft) {
  removeDrafts(({ savedAt }) => Date.now() - savedAt > MAX_AGE_MS);
  localStorage.setItem(PREFIX + jobId, JSON.stringify({ ...draft, savedAt: Date.now() }));
}

export function removeDraft(jobId) {
  localStorage.removeItem(PREFIX + jobId);
}

export function clearDrafts() {
  removeDrafts(() => true);
}

function removeDrafts(predicate) {
  for (const [name, value] of Object.entries(localStorage)) {
    if (name.startsWith(PREFIX) && predicate(JSON.parse(value))) localStorage.removeItem(name);
  }
}
