// CodeMirror, as a TextEditor.

const PAUSE_MS = 500;
const LEAVING_MS = 2000;
const INDENT = "  ";
const LEAVING = "Tab indents. Esc, then Tab, leaves the editor.";
const CUDA_WORDS = /^(threadIdx|blockIdx|blockDim|gridDim|warpSize|restrict)$/;

function modeOf(cm, language) {
  function cudaToken(stream, state) {
    const style = cm.cpp.token(stream, state);
    return style === "builtin" || CUDA_WORDS.test(stream.current()) ? "keyword" : style;
  }
  const parser = { c: { ...cm.cpp, token: cudaToken }, python: cm.python }[language];
  return parser ? cm.StreamLanguage.define(parser) : [];
}

function editing(cm) {
  function indent(view) {
    if (view.state.selection.ranges.some((range) => !range.empty)) return cm.indentMore(view);
    view.dispatch(view.state.replaceSelection(INDENT), { scrollIntoView: true, userEvent: "input" });
    return true;
  }
  // CodeMirror lets Tab leave after Esc too, but not if that Esc cleared a selection.
  const leave = { key: "Escape", run: (view) => void view.setTabFocusMode(LEAVING_MS) };
  const keys = [{ key: "Tab", run: indent, shift: cm.indentLess }, leave, ...cm.historyKeymap];
  return [cm.history(), cm.indentOnInput(), cm.lintGutter(), cm.keymap.of(keys)];
}

function diagnosticsOf(model, doc) {
  const [marked, messages] = [model.get("marked"), model.get("messages")];
  const numbers = new Set([...marked, ...Object.keys(messages).map(Number)]);
  return [...numbers].filter((number) => number >= 1 && number <= doc.lines).map((number) => {
    const { from, to, text } = doc.line(number);
    const severity = marked.includes(number) ? "error" : "warning";
    const message = messages[number] ?? "This line is at fault.";
    return { from: from + Math.max(text.search(/\S/), 0), to, severity, message };
  });
}

function addCopyButton(frame, model) {
  const copy = add(frame, "button", { className: "wb-button wb-copy", textContent: "Copy" });
  copy.onclick = () => {
    // The clipboard API is absent from a page that is served over plain HTTP by another host.
    const scratch = add(frame, "textarea", { value: model.get("value") });
    scratch.select();
    copy.textContent = document.execCommand("copy") ? "Copied" : "Select, and press Ctrl+C";
    scratch.remove();
    copy.focus();
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  };
}

function openEditor(cm, model, frame, signal) {
  const isReadOnly = model.get("is_read_only");
  const mode = new cm.Compartment();
  let pause = null; // set while there is typing that Python has not been sent
  let isLoading = false;

  function save() {
    if (pause === null) return;
    clearTimeout(pause);
    pause = null;
    sendValue(view.state.doc.toString());
  }

  function onUpdate({ docChanged }) {
    if (!docChanged || isLoading) return;
    clearTimeout(pause);
    pause = setTimeout(save, PAUSE_MS);
  }

  function load(value) {
    const insert = view.state.toText(value);
    if (pause !== null || insert.eq(view.state.doc)) return;
    isLoading = true;
    view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } });
    isLoading = false;
    mark();
  }

  const mark = () => view.dispatch(cm.setDiagnostics(view.state, diagnosticsOf(model, view.state.doc)));
  const view = new cm.EditorView({
    parent: frame,
    doc: model.get("value"),
    extensions: [
      cm.lineNumbers(),
      isReadOnly ? cm.EditorState.readOnly.of(true) : editing(cm),
      cm.keymap.of([...cm.searchKeymap, ...cm.lintKeymap, ...cm.defaultKeymap]),
      cm.search({ top: true }),
      cm.bracketMatching(),
      cm.highlightSpecialChars(),
      cm.syntaxHighlighting(cm.classHighlighter),
      mode.of(modeOf(cm, model.get("language"))),
      model.get("placeholder") ? cm.placeholder(model.get("placeholder")) : [],
      cm.EditorView.contentAttributes.of({ "aria-label": model.get("label"), "aria-description": isReadOnly ? "" : LEAVING }),
      cm.EditorView.updateListener.of(onUpdate),
    ],
  });
  const sendValue = connectValue(model, load);

  // Pressing Start takes the focus first, so the text is on its way before the click is.
  frame.addEventListener("focusout", save);
  // On the window, ahead of JupyterLab, which takes this key to save the notebook and may still do so.
  const onKey = (event) => {
    const isSave = (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.altKey && event.key.toLowerCase() === "s";
    if (!isSave || !model.get("takes_save") || !frame.contains(event.target)) return;
    if (!frame.closest(".jp-Notebook")) event.preventDefault(); // the browser would offer to save the page
    save();
    model.send({ save: true });
  };
  window.addEventListener("keydown", onKey, { capture: true, signal });
  if (isReadOnly) addCopyButton(frame, model);
  else add(frame, "div", { className: "wb-leaving", textContent: LEAVING, ariaHidden: true });
  model.on("change:top_line", () => {
    const { from } = view.state.doc.line(Math.min(model.get("top_line"), view.state.doc.lines));
    // scrollIntoView would move the notebook too.
    requestAnimationFrame(() => (view.scrollDOM.scrollTop = view.lineBlockAt(from).top));
  });
  model.on("change:marked", mark);
  model.on("change:messages", mark);
  model.on("change:language", () => view.dispatch({ effects: mode.reconfigure(modeOf(cm, model.get("language"))) }));
  mark();
  return view;
}

function render({ model, el }) {
  const frame = add(el, "div", { className: "wb-text-editor" });
  frame.classList.toggle("wb-read-only", model.get("is_read_only"));
  frame.style.setProperty("--lines", model.get("lines"));
  // A kernel that is busy or gone does not send the library.
  const waiting = add(frame, "pre", { textContent: model.get("value") });
  const closing = new AbortController();
  loadLibrary(model, "codemirror", closing.signal).then((cm) => {
    if (closing.signal.aborted) return;
    waiting.remove();
    const view = openEditor(cm, model, frame, closing.signal);
    closing.signal.onabort = () => view.destroy();
  });
  return () => closing.abort();
}

export default { initialize, render };
