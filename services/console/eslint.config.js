import css from "@eslint/css";
import js from "@eslint/js";

export default [
  // tsc knows the browser's names, and reports any other.
  { files: ["**/*.js"], rules: { ...js.configs.recommended.rules, "no-undef": "off" } },
  {
    files: ["**/*.css"],
    language: "css/css",
    plugins: { css },
    rules: {
      ...css.configs.recommended.rules,
      // A browser that lacks these two loses nothing that matters.
      "css/use-baseline": ["error", { available: "newly", allowProperties: ["accent-color", "resize"] }],
    },
  },
];
