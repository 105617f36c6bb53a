// The form for the selected node. It can do all that the mouse can, so the keyboard is enough.

const HELP = [
  "Click a node to edit it.",
  "Click an operation to add it after the selected node, or drag it in.",
  "Drag from a node's lower dot to connect it. Drag a wire's end away to disconnect it.",
  "Delete removes a node, the arrow keys move it, and Ctrl+Z undoes.",
];
const [NOTHING, NUMBER] = ["nothing", "number"];

function makeInspector(element, send) {
  let form;
  let updates = [];

  function addField(label, tag, onchange) {
    const row = add(element, "label", {});
    add(row, "span", { textContent: label });
    const control = add(row, tag, { ariaLabel: label, spellcheck: false });
    control.onchange = () => onchange(control.value);
    return control;
  }

  // An answer from Python must not wipe out what is being typed into the next field.
  function setText(input, text) {
    if (document.activeElement !== input || input.value === input.dataset.drawn) input.value = text;
    input.dataset.drawn = text;
  }

  function setOptions(select, options, value) {
    select.replaceChildren(...options.map(([text, each]) => new Option(text, each)));
    select.value = value;
  }

  function addOperand({ id, takesNumbers }, name, position) {
    const connect = (operand) => send({ do: "connect", id, position, operand });
    const chosen = (value) => connect(value === NOTHING ? null : value === NUMBER ? "1" : Number(value));
    const select = addField(name, "select", chosen);
    const number = addField(`${name} is`, "input", connect);
    updates.push((node, nodes) => {
      const { value } = node.operands[position];
      const sources = [...nodes.values()].filter((other) => other.hasResult && other.id !== id);
      const options = [["not connected", NOTHING], ...sources.map((other) => [other.name, other.id])];
      if (takesNumbers) options.push(["a number", NUMBER]);
      setOptions(select, options, typeof value === "string" ? NUMBER : (value ?? NOTHING));
      number.parentNode.hidden = typeof value !== "string";
      setText(number, typeof value === "string" ? value : "");
    });
  }

  function addAttribute({ id }, { name, options }, index) {
    const control = addField(name, options ? "select" : "input", (text) => send({ do: "set", id, attribute: name, text }));
    updates.push((node) => {
      const field = node.fields[index];
      if (options) {
        setOptions(control, field.options.map((each) => [each || "automatic", each]), field.text || field.default);
      } else {
        control.placeholder = field.default;
        setText(control, field.text);
      }
    });
  }

  function build(node) {
    element.replaceChildren();
    updates = [];
    add(element, "div", { className: "wb-heading", textContent: node?.op ?? "How to edit" });
    if (!node) return HELP.forEach((textContent) => add(element, "div", { className: "wb-aside", textContent }));
    const name = addField("name", "input", (name) => send({ do: "rename", id: node.id, name }));
    node.operands.forEach((operand, position) => addOperand(node, operand.name, position));
    node.fields.forEach((field, index) => addAttribute(node, field, index));
    const error = add(element, "div", { className: "wb-error", role: "alert" });
    const note = add(element, "div", { className: "wb-aside" });
    updates.push((now) => {
      setText(name, now.name);
      Object.assign(error, { textContent: now.error, hidden: !now.error });
      const more = now.more && `A statistic node reads its other results: ${now.more}.`;
      note.textContent = [!now.isUsed && !now.error && "It leads to no output, so it is not run.", more].filter(Boolean).join(" ");
    });
  }

  return (node, nodes) => {
    const wanted = node ? `${node.id} ${node.op} ${node.operands.length}` : "";
    if (wanted !== form) build(node);
    form = wanted;
    for (const update of updates) update(node, nodes);
  };
}
