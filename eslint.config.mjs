// The console's linter. `make lint` installs it in .tools, where a plain import would not find it.

import { createRequire } from "node:module";

const require = createRequire(new URL(".tools/console/", import.meta.url));
const globals = require("globals");
const stylistic = require("@stylistic/eslint-plugin");

const asMarkup = "Text must stay text. Build elements with `h`.";

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    linterOptions: { reportUnusedDisableDirectives: "error" },
    plugins: { stylistic: stylistic.default ?? stylistic },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-control-regex": "off", // Control characters are looked for on purpose, to show them.
      "no-implied-eval": "error",
      // A forgotten `name`, `status` or `event` would otherwise be the window's.
      "no-restricted-globals": ["error", "close", "event", "find", "length", "name", "open", "status", "stop", "top"],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: asMarkup })),
      ],
      "no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "no-var": "error",
      "prefer-const": "error",
      "stylistic/max-len": ["error", 120],
      "stylistic/semi": "error",
    },
  },
  // It alone takes markup, which the daemon has rendered and escaped.
  { files: ["**/markdown.js"], rules: { "no-restricted-properties": "off" } },
  { files: ["**/service-worker.js"], languageOptions: { globals: globals.serviceworker } },
];
