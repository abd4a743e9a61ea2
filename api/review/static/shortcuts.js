// Keyboard shortcuts. A key activates the element that lists it in `data-key`.
//
// On a case, a letter may instead be the start of a note. So a letter that leaves the page is
// deferred, and any further character within TYPING_TIMEOUT_MS sends both to the note.

const TYPING_TIMEOUT_MS = 450;
const TEXT_FIELDS = "textarea, select, input:not([type=checkbox], [type=file])";

export function setUpShortcuts() {
  const note = document.querySelector("textarea[name=note]");
  let pending = null;

  function clearPending() {
    clearTimeout(pending.timer);
    pending.control.classList.remove("pressed");
    pending = null;
  }

  function activateUnlessTyping(control, character) {
    const isToggle = control.matches("[aria-pressed]");
    if (isToggle) control.click();
    else control.classList.add("pressed");
    const timer = setTimeout(() => {
      clearPending();
      if (!isToggle) control.click();
    }, TYPING_TIMEOUT_MS);
    pending = { control, character, isToggle, timer };
  }

  function appendToNote(text) {
    if (pending) {
      if (pending.isToggle) pending.control.click();
      text = pending.character + text;
      clearPending();
    }
    note.focus();
    note.value += text;
    note.dispatchEvent(new Event("input"));
  }

  addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      if (pending) clearPending();
      return document.activeElement.blur();
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches?.(TEXT_FIELDS) || document.querySelector("dialog[open]")) return;
    const control = document.querySelector(`[data-key~="${CSS.escape(getShortcut(event))}"]`);
    const isLetter = /^\p{L}$/u.test(event.key);
    const continuesText = pending && event.key.length === 1 && control !== pending.control;
    if (!control && !continuesText && !(note && isLetter)) return;

    event.preventDefault();
    control?.dispatchEvent(new Event("shortcutdown"));
    if (event.repeat && isLetter) return;
    if (continuesText || !control) appendToNote(event.key);
    else if (control.matches(TEXT_FIELDS)) control.focus();
    else if (!note || !isLetter) control.click();
    else if (!pending) activateUnlessTyping(control, event.key);
    else if (pending.isToggle) control.click();
  });
}

/** On a non-Latin layout, a letter key stands for the Latin letter in the same position. */
function getShortcut({ key, code }) {
  const isNonLatinLetter = /^\p{L}$/u.test(key) && !/^[a-z]$/i.test(key);
  return (isNonLatinLetter ? code.replace("Key", "") : key).toLowerCase();
}
