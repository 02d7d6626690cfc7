"use strict";
// Checks the pages' scripts with ESLint and TypeScript. `make lint` runs it, with the folder that holds both tools.
//
// A page's scripts are inlined one after another and share their top-level names, so each page is checked as one
// program. Its template lists them, on one line: {% set scripts = ["dom.js", "list.js"] %}

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");

const TOOLS = path.resolve(process.argv[2]);
const requireTool = createRequire(path.join(TOOLS, "package.json"));
const { Linter } = requireTool("eslint");

const PACKAGE = "cardiqc_ray";
const SHARED_ASSETS = path.join(PACKAGE, "report", "assets");
// Only what the scripts use. A browser also defines `name`, `event`, `status`, `top` and the like, which would hide slips.
const BROWSER_GLOBALS = `
  AbortSignal DOMPoint HTMLAnchorElement HTMLButtonElement HTMLElement HTMLInputElement URLSearchParams addEventListener
  atob clearInterval crypto document fetch history innerHeight location matchMedia scrollTo scrollY sessionStorage
  setInterval window`.trim().split(/\s+/);
const ESLINT_CONFIG = {
  languageOptions: { ecmaVersion: 2023, sourceType: "script", globals: Object.fromEntries(BROWSER_GLOBALS.map((name) => [name, "readonly"])) },
  rules: { ...requireTool("@eslint/js").configs.recommended.rules, eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
};
const TYPESCRIPT_OPTIONS = { allowJs: true, checkJs: true, strict: true, noEmit: true, target: "es2023", lib: ["es2023", "dom", "dom.iterable"], types: [], moduleDetection: "legacy" };

const read = (file) => fs.readFileSync(file, "utf8");
const packageFiles = fs.readdirSync(PACKAGE, { recursive: true }).map((file) => path.join(PACKAGE, file));

/** Return each page's template and scripts. As in report/pages.py, a script lies beside its template or is shared. */
function findPages() {
  return packageFiles.filter((file) => file.endsWith(".html")).flatMap((template) => {
    const names = read(template).match(/\{% set scripts = (\[.*\]) %\}/)?.[1];
    const locate = (name) => [path.join(template, "../../assets", name)].find(fs.existsSync) ?? path.join(SHARED_ASSETS, name);
    return names ? { template, scripts: JSON.parse(names).map(locate) } : [];
  });
}

/** Lint a page's scripts as one text, and trace each problem back to its file and line. */
function lintPage({ scripts }) {
  const lines = scripts.flatMap((file) => read(file).split("\n").map((text, index) => ({ file, number: index + 1, text })));
  return new Linter().verify(lines.map(({ text }) => text).join("\n"), ESLINT_CONFIG).map(({ line, column, message, ruleId }) => {
    const { file, number } = lines[line - 1];
    return { file, ruleId, text: `${file}(${number},${column}): ${message} (${ruleId})` };
  });
}

function lint(pages) {
  const problems = pages.flatMap(lintPage);
  // A shared script may define a name that only some of its pages use.
  const isOnEveryPage = ({ file, text }) =>
    problems.filter((other) => other.text === text).length === pages.filter(({ scripts }) => scripts.includes(file)).length;
  return problems.filter((problem) => problem.ruleId !== "no-unused-vars" || isOnEveryPage(problem)).map(({ text }) => text);
}

/** Check a page's types. It gets the tables' rows, and the types.d.ts beside each of its scripts. */
function checkTypes({ template, scripts }) {
  const declarations = scripts.map((file) => path.join(file, "../types.d.ts")).filter(fs.existsSync);
  const files = [...new Set([path.join(TOOLS, "rows.d.ts"), ...declarations, ...scripts])].map((file) => path.resolve(file));
  const project = path.join(TOOLS, "tsconfig.json");
  fs.writeFileSync(project, JSON.stringify({ compilerOptions: TYPESCRIPT_OPTIONS, files }));
  const result = spawnSync(path.join(TOOLS, "node_modules/.bin/tsc"), ["--project", project, "--pretty", "false"], { encoding: "utf8" });
  return result.status === 0 ? [] : [`In the scripts of ${template}:\n${result.error ?? result.stdout + result.stderr}`];
}

const pages = findPages();
const unusedScripts = packageFiles.filter((file) => file.endsWith(".js") && !pages.some(({ scripts }) => scripts.includes(file)));
const problems = [...unusedScripts.map((file) => `${file}: no template lists this script.`), ...new Set(lint(pages)), ...pages.flatMap(checkTypes)];
console.log(problems.join("\n") || `ESLint and TypeScript found no problem in the scripts of ${pages.length} pages.`);
process.exitCode = problems.length ? 1 : 0;
