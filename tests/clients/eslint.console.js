// For crates/frontend/console, from which scripts/console runs it.

import js from "@eslint/js";
import typescript from "typescript-eslint";

export default typescript.config(js.configs.recommended, typescript.configs.strictTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
  rules: {
    "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    // `return this.stop()` and `() => this.stop()` are meant.
    "@typescript-eslint/no-confusing-void-expression": "off",
  },
});
