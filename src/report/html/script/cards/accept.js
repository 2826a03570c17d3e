// The form that accepts a collapse: it lists what will be accepted, and asks for the write token.

import { HttpError, postAcceptance } from "../api.js";
import { div, html } from "../dom.js";
import { formatAmount, formatCount, formatDecimal, formatSegment, formatTime } from "../format.js";
import { requestRefresh, uiState, updateUiState } from "../state.js";
import { renderButton, renderNote, renderTable } from "../widgets/elements.js";
import { renderIconText } from "../widgets/status.js";

/**
 * Returns the active collapses that accepting `target` ends.
 * @type {(model: ModelDetail, target: AcceptTarget) => ScopedCollapse[]}
 */
const listAcceptedCollapses = (model, { class: className, dimension, segment }) =>
  model.incidents
    .flatMap(({ collapses }) => collapses)
    .filter((collapse) => collapse.cleared_at === null && collapse.class === className)
    .filter(
      (collapse) => dimension === undefined || (collapse.dimension === dimension && collapse.segment === segment),
    );

/** @type {(collapse: ScopedCollapse, text: string) => HTMLElement} */
export const renderAcceptButton = ({ model, class: className, dimension, segment }, text) =>
  renderButton(text, () => {
    updateUiState({
      acceptance: { target: { model, class: className, dimension, segment }, step: "open", message: "" },
    });
    document.getElementById("write-token")?.focus();
  });

/** @type {(target: AcceptTarget, token: string) => Promise<void>} */
async function submitAcceptance(target, token) {
  updateUiState({ acceptance: { target, step: "sending", message: "" } });
  try {
    const count = await postAcceptance(target, token);
    const message = `Accepted ${formatCount(count, "collapse")} of ${target.class}.`;
    updateUiState({ acceptance: { target, step: "done", message } });
    requestRefresh();
  } catch (error) {
    const message = !(error instanceof HttpError)
      ? "The daemon did not answer, so the collapse may or may not be accepted."
      : error.status === 401
        ? "Nothing was accepted: the daemon needs its write token, and that is not it."
        : `Nothing was accepted (${error.message}).`;
    updateUiState({ acceptance: { target, step: "open", message } });
  }
}

/** @type {(view: View) => Child} */
export function renderAcceptCard({ model, isLive }) {
  if (!uiState.acceptance) return null;
  const { target, step, message } = uiState.acceptance;
  const collapses = listAcceptedCollapses(model, target);
  const close = () => updateUiState({ acceptance: null });
  if (step === "done" || (step === "open" && collapses.length === 0)) {
    const text = step === "done" ? message : "That collapse has ended, so there is nothing to accept.";
    return html(
      "section",
      { class: "card", id: "accept", role: "status" },
      div("title", renderIconText(step === "done" ? "ok" : "neutral", text), renderButton("Close", close)),
    );
  }
  /** @type {(event: Event) => void} */
  const onsubmit = (event) => {
    event.preventDefault();
    submitAcceptance(target, String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim());
  };
  const { min_recall: minRecall } = model.alarm.classes[model.classes.indexOf(target.class)];
  const input = { id: "write-token", name: "token", type: "password", autocomplete: "off", pattern: " *[!-~]* *" };
  return html(
    "form",
    { class: "card accept", id: "accept", onsubmit },
    html("h2", {}, `Accept the lower recall of ${target.class}`),
    renderNote(
      "Each alarm below ends, and its recall since the onset becomes its baseline, so it fires again only after a further fall. ",
      minRecall !== null &&
        target.dimension === undefined &&
        `The floor of ${minRecall} is waived until recall is above it again. `,
      "This cannot be undone.",
    ),
    renderTable(
      "Collapses to accept",
      collapses,
      [
        ["Alarm of", (collapse) => (collapse.dimension ? formatSegment(collapse) : "the whole model")],
        ["Onset", (collapse) => formatTime(collapse.onset, isLive), "number wide-only"],
        ["Baseline", (collapse) => formatDecimal(collapse.baseline)],
        ["New baseline", (collapse) => html("b", {}, formatDecimal(collapse.recall))],
        ["Cases", (collapse) => formatAmount(Math.round(collapse.support))],
      ],
      Infinity,
    ),
    div(
      "controls",
      html("label", { for: input.id }, "Write token"),
      html("input", input),
      html("button", { class: "primary", disabled: step === "sending" }, "Accept"),
      renderButton("Cancel", close),
    ),
    renderNote("It is the daemon's RECALLMON_WRITE_TOKEN, and is not kept. Leave it empty if the daemon has none."),
    message && html("p", { role: "alert" }, renderIconText("critical", message)),
  );
}
