// The card that explains how to send a first event.

import { html } from "../dom.js";
import { renderCard, renderNote } from "../widgets/elements.js";
import { resolveUrl } from "../api.js";

/** @type {(text: string) => string} */
const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @type {(model: ModelState | undefined, isLive: boolean) => HTMLElement} */
export function renderEmptyStateCard(model, isLive) {
  if (!isLive) return renderCard("welcome", "Nothing to show", "The files hold no event for this report.");
  const label = model?.watched_class ?? "1";
  const event = JSON.stringify({ model: model?.model, prediction: label, outcome: label });
  return renderCard(
    "welcome",
    "Send a first event",
    "This one is a prediction and its outcome at once. It will show here within seconds.",
    html("pre", {}, `curl ${quoteForShell(resolveUrl("v1/events"))} -d ${quoteForShell(event)}`),
    renderNote(
      "An outcome that comes later is sent on its own, with its prediction's ",
      html("code", {}, "id"),
      ". If writing needs a token, add ",
      html("code", {}, "-H 'Authorization: Bearer TOKEN'"),
      ".",
    ),
  );
}
