function render({ model, el }) {
  const table = el.appendChild(document.createElement("table"));
  table.className = "wb-table";
  table.role = "grid";

  function addCells(line, tag, texts) {
    texts.forEach((text, index) => {
      const properties = { textContent: text, title: text, className: model.get("columns")[index].kind };
      line.appendChild(Object.assign(document.createElement(tag), properties));
    });
  }

  function pick(id) {
    if (model.get("disabled")) return;
    model.set("value", id);
    model.save_changes();
  }

  function update() {
    table.ariaDisabled = model.get("disabled");
    for (const line of table.tBodies[0].rows) line.ariaSelected = line.dataset.id === model.get("value");
  }

  function build() {
    table.replaceChildren();
    const body = table.createTBody();
    if (model.get("rows").length) {
      addCells(table.createTHead().insertRow(), "th", model.get("columns").map((column) => column.label));
    }
    for (const { id, cells } of model.get("rows")) {
      const line = Object.assign(body.insertRow(), { tabIndex: 0, onclick: () => pick(id) });
      line.dataset.id = id;
      line.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        pick(id);
      };
      addCells(line, "td", cells);
    }
    update();
  }

  // Otherwise JupyterLab takes Enter for "edit this cell".
  table.dataset.lmSuppressShortcuts = "true";
  model.on("change:rows", build);
  model.on("change:value", update);
  model.on("change:disabled", update);
  build();
}

export default { render };
