function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function render({ model, el }) {
  let updates = [];
  const chosen = (id) => model.get("value")[id] ?? [];

  function toggle(row, option) {
    const isOn = (other) => chosen(row.id).includes(other) !== (other === option);
    model.set("value", { ...model.get("value"), [row.id]: row.options.filter(isOn) });
    model.save_changes();
  }

  function addRow(row) {
    const line = add(el, "div", { className: "wb-chip-row", role: "group", ariaLabel: row.id });
    add(line, "span", { className: "wb-chip-label", textContent: row.label, title: row.hint });
    const chips = add(line, "div", { className: "wb-chips" });
    if (row.needs) updates.push(() => (line.hidden = !chosen(row.needs[0]).includes(row.needs[1])));
    for (const option of row.options) {
      const chip = add(chips, "button", { textContent: option, onclick: () => toggle(row, option) });
      updates.push(() => {
        chip.setAttribute("aria-pressed", chosen(row.id).includes(option));
        chip.disabled = model.get("disabled");
      });
    }
    if (row.heading) {
      const heading = add(el, "div", { className: "wb-chip-heading", textContent: row.heading });
      el.insertBefore(heading, line);
      updates.push(() => (heading.hidden = line.hidden));
    }
  }

  // A toggle changes the buttons in place, so that the keyboard's focus stays where it was.
  const update = () => updates.forEach((run) => run());

  function build() {
    el.replaceChildren();
    updates = [];
    model.get("rows").forEach(addRow);
    update();
  }

  model.on("change:rows", build);
  model.on("change:value", update);
  model.on("change:disabled", update);
  build();
}

export default { render };
