const PAUSE_MS = 500;

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function render({ model, el }) {
  const isReadOnly = model.get("is_read_only");
  const frame = add(el, "div", { className: "wb-editor" });
  const gutter = add(frame, "div", { className: "wb-gutter", ariaHidden: true });
  const text = add(frame, "textarea", {
    ariaLabel: model.get("label"),
    placeholder: model.get("placeholder"),
    readOnly: isReadOnly,
    spellcheck: false,
    wrap: "off",
  });
  let pause;

  function number() {
    const count = text.value.split("\n").length;
    text.rows = isReadOnly ? Math.min(count + 1, model.get("lines")) : model.get("lines");
    const numbers = Array.from({ length: count }, (_, index) => index + 1);
    gutter.replaceChildren();
    add(gutter, "div", { textContent: numbers.join("\n") + "\n\n" });
    for (const line of model.get("marked").filter((line) => line <= count)) {
      add(gutter, "mark", { textContent: line }).style.setProperty("--line", line - 1);
    }
    gutter.scrollTop = text.scrollTop;
  }

  function save() {
    clearTimeout(pause);
    model.set("value", text.value);
    model.save_changes();
  }

  function load() {
    if (text.value !== model.get("value")) text.value = model.get("value");
    number();
  }

  if (isReadOnly) {
    const copy = add(frame, "button", { className: "wb-button wb-copy", textContent: "Copy" });
    copy.onclick = () => {
      text.select();
      // The clipboard API is absent from a page that is served over plain HTTP by another host.
      copy.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
      setTimeout(() => (copy.textContent = "Copy"), 1500);
    };
  } else {
    text.oninput = () => {
      number();
      clearTimeout(pause);
      pause = setTimeout(save, PAUSE_MS);
    };
    text.onblur = save;
  }
  text.onscroll = () => (gutter.scrollTop = text.scrollTop);
  model.on("change:value", load);
  model.on("change:marked", number);
  load();
}

export default { render };
