// Tests the page's number formats against the cases that also test src/report/text.rs.

import assert from "node:assert/strict";
import test from "node:test";

import cases from "../src/report/format_cases.json" with { type: "json" };
import { formatAmount, formatDecimal, formatSigned } from "../src/report/html/script/format.js";

const FORMATS = {
  amount: formatAmount,
  decimal: formatDecimal,
  // The page uses a typographic minus sign.
  signed: (value) => formatSigned(value).replace("−", "-"),
};

for (const [name, rows] of Object.entries(cases)) {
  test(`the ${name} format matches Rust's`, () => {
    const actual = rows.map(([value]) => [value, FORMATS[name](value)]);
    assert.deepEqual(actual, rows);
  });
}
