"use strict";

module.exports = [
  { ignores: ["eslint.config.js"] },
  require("@eslint/js").configs.recommended,
  ...require("typescript-eslint").configs.recommended,
];
