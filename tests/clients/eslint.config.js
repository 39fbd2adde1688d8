import js from "@eslint/js";

export default [{ ignores: [".venv", "django"] }, js.configs.recommended];
