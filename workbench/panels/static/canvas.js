// Turns the mouse and keys into commands for Python, which owns the graph and answers with a new scene.

const DRAG_PIXELS = 4;
const TALLEST = 1500; // enough for a transformer layer to be read without zooming
const INSPECTOR_HEIGHT = 380;
const KEY_STEP = 12;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// Calls `move` once the pointer has really moved, and then `end` with whether it did.
function follow(start, move, end) {
  const listening = new AbortController();
  let hasMoved = false;
  const on = (type, listener) => window.addEventListener(type, listener, { signal: listening.signal });
  on("pointermove", (event) => {
    const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
    hasMoved ||= Math.hypot(dx, dy) > DRAG_PIXELS;
    if (hasMoved) move(event, dx, dy);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    on(type, (event) => {
      listening.abort();
      end?.(event, hasMoved);
    });
  }
}

function render({ model, el }) {
  const send = (command) => model.send(command);
  const palette = add(el, "div", { className: "wb-palette", role: "toolbar", ariaLabel: "Operations" });
  const body = add(el, "div", { className: "wb-canvas-body" });
  const stage = add(body, "div", { className: "wb-stage" });
  const tools = add(stage, "div", { className: "wb-tools" });
  const canvas = add(stage, "div", { className: "wb-canvas", tabIndex: -1, role: "group", ariaLabel: "Graph" });
  const sheet = add(canvas, "div", { className: "wb-sheet" });
  const [groups, wires] = [add(sheet, "div", {}), addSvg(sheet, "svg", {})];
  const refusal = add(stage, "div", { className: "wb-error wb-refusal", role: "alert" });
  const inspector = add(body, "div", { className: "wb-inspector" });
  const inspect = makeInspector(inspector, send);

  const elements = new Map();
  const view = { x: MARGIN, y: 30, scale: 1 };
  let nodes = new Map();
  let arrangement;
  let held;

  function look(change) {
    Object.assign(view, change);
    sheet.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
  }

  function fit() {
    if (!canvas.clientWidth || !nodes.size) return look({ x: MARGIN, y: 30, scale: 1 });
    const { left, top, width, height } = bounds([...nodes.values()]);
    const across = Math.min(1, (canvas.clientWidth - 20) / (width + MARGIN));
    canvas.style.height = `${Math.min(Math.max(height * across + 44, 320), TALLEST)}px`;
    const scale = Math.max(Math.min(across, (canvas.clientHeight - 36) / height), 0.2);
    const spare = Math.max(canvas.clientWidth - (width + MARGIN) * scale, 0);
    look({ scale, x: spare / 2 + (MARGIN - left) * scale - 6, y: 20 - top * scale });
  }

  function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const scale = Math.min(Math.max(view.scale * factor, 0.1), 2);
    look({ scale, x: x - ((x - view.x) * scale) / view.scale, y: y - ((y - view.y) * scale) / view.scale });
  }

  function pointOf(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: (event.clientX - left - view.x) / view.scale, y: (event.clientY - top - view.y) / view.scale };
  }

  function isInView({ x, y, width, height }) {
    const [left, top] = [view.x + x * view.scale, view.y + y * view.scale];
    const [right, bottom] = [left + width * view.scale, top + height * view.scale];
    return left >= 0 && top >= 0 && right <= canvas.clientWidth && bottom <= canvas.clientHeight;
  }

  function select(id) {
    model.set("selected", id);
    model.save_changes();
  }

  // A button that is disabled under the focus would hand the next keys to the notebook.
  function enable(button, isEnabled) {
    if (!isEnabled && button === document.activeElement) canvas.focus({ preventScroll: true });
    button.disabled = !isEnabled;
  }

  // The top of a tall canvas may be off the screen. The notebook's own scrolling boxes defeat position: sticky.
  function bringInspectorTo(node) {
    const isBeside = inspector.offsetTop === stage.offsetTop;
    const top = node ? Math.min(view.y + node.y * view.scale, canvas.clientHeight - INSPECTOR_HEIGHT) : 0;
    inspector.style.paddingTop = isBeside && top > INSPECTOR_HEIGHT ? `${top}px` : "";
  }

  function drawSelection() {
    const id = model.get("selected");
    for (const [other, element] of elements) element.ariaPressed = other === id;
    enable(remove, nodes.has(id));
    const wasInside = el.contains(document.activeElement);
    inspect(nodes.get(id), nodes);
    bringInspectorTo(nodes.get(id));
    if (wasInside && !el.contains(document.activeElement)) canvas.focus({ preventScroll: true });
  }

  function drawPlaces() {
    for (const node of nodes.values()) {
      const { id, x, y, width, height, error } = node;
      setBox(elements.get(id), { left: x, top: y, width, height });
      elements.get(id).classList.toggle("wb-crowded", Boolean(error) && isCrowded(node, nodes));
    }
    drawWires(wires, nodes);
    drawGroups(groups, model.get("scene").groups, nodes);
  }

  function draw() {
    const scene = model.get("scene");
    nodes = new Map(scene.nodes.map((node) => [node.id, { ...node }]));
    for (const [id, element] of elements) {
      if (nodes.has(id)) continue;
      if (element === document.activeElement) canvas.focus({ preventScroll: true });
      element.remove();
      elements.delete(id);
    }
    const added = scene.nodes.filter((node) => !elements.has(node.id));
    for (const { id } of added) {
      const properties = { className: "wb-node", tabIndex: 0, role: "button", onfocus: () => select(id) };
      elements.set(id, add(sheet, "div", properties));
      elements.get(id).dataset.id = id;
    }
    for (const node of nodes.values()) fillNode(elements.get(node.id), node);
    enable(undo, scene.canUndo);
    enable(redo, scene.canRedo);
    Object.assign(refusal, { textContent: scene.refusal, hidden: !scene.refusal });
    drawPlaces();
    drawSelection();
    if (scene.arrangement !== arrangement || !added.every(isInView)) fit();
    arrangement = scene.arrangement;
  }

  function hit(event) {
    const target = document.elementFromPoint(event.clientX, event.clientY);
    if (!canvas.contains(target)) return {};
    const position = target.dataset.position === undefined ? undefined : Number(target.dataset.position);
    return { isCanvas: true, node: nodes.get(Number(target.closest(".wb-node")?.dataset.id)), position };
  }

  // Dropped on a node but not on a dot, a wire takes the first free operand, or else the nearest.
  function positionAt(node, point) {
    const free = node.operands.findIndex((operand) => operand.value === null);
    const nearest = Math.floor(((point.x - node.x) / node.width) * node.operands.length);
    return free >= 0 ? free : Math.min(Math.max(nearest, 0), node.operands.length - 1);
  }

  function dragWire(start, pathTo, drop) {
    const wire = addSvg(wires, "path", { class: "wb-wire wb-loose" });
    const move = (event) => wire.setAttribute("d", pathTo(pointOf(event)));
    follow(start, move, (event, hasMoved) => {
      wire.remove();
      if (hasMoved) drop(hit(event), pointOf(event));
    });
  }

  function dragFromResult(start, source) {
    const drop = ({ node, position }, point) => {
      if (!node?.operands.length || node.id === source.id) return;
      send({ do: "connect", id: node.id, position: position ?? positionAt(node, point), operand: source.id });
    };
    dragWire(start, (point) => wirePath(resultPoint(source), point), drop);
  }

  function dragFromOperand(start, reader, from) {
    const source = nodes.get(reader.operands[from].value);
    const connect = (id, position, operand) => send({ do: "connect", id, position, operand });
    if (!source) {
      const drop = ({ node }) => node && node.id !== reader.id && connect(reader.id, from, node.id);
      return dragWire(start, (point) => wirePath(point, operandPoint(reader, from)), drop);
    }
    const drop = ({ node, position }, point) => {
      const to = node?.operands.length ? (position ?? positionAt(node, point)) : undefined;
      if (node?.id === reader.id && to === from) return;
      if (to === undefined) connect(reader.id, from, null);
      else send({ do: "rewire", id: reader.id, position: from, to: node.id, to_position: to });
    };
    dragWire(start, (point) => wirePath(resultPoint(source), point), drop);
  }

  function dragNode(start, { id, x, y }) {
    let place = { x, y };
    const move = (_, dx, dy) => {
      place = { x: Math.round(x + dx / view.scale), y: Math.round(y + dy / view.scale) };
      Object.assign(nodes.get(id) ?? {}, place);
      drawPlaces();
    };
    follow(start, move, (_, hasMoved) => hasMoved && send({ do: "move", id, place: [place.x, place.y] }));
  }

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    const { node, position } = hit(event);
    const { x, y } = view;
    if (node) select(node.id); // it may have the focus already
    if (!node) follow(event, (_, dx, dy) => look({ x: x + dx, y: y + dy }), (_, hasMoved) => hasMoved || select(null));
    else if (event.target.matches(".wb-result")) dragFromResult(event, node);
    else if (position !== undefined) dragFromOperand(event, node, position);
    else dragNode(event, node);
  };

  // A plain wheel scrolls the notebook.
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    zoom(event.deltaY < 0 ? 1.12 : 1 / 1.12, event.clientX - left, event.clientY - top);
  };

  el.onkeydown = (event) => {
    // Until what is typed in a field has been entered, Ctrl-Z is the field's own.
    if (event.target.matches("input") && event.target.value !== event.target.dataset.drawn) return;
    const node = canvas.contains(event.target) && nodes.get(model.get("selected"));
    const shortcut = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    if (shortcut === "z" || shortcut === "y") send({ do: shortcut === "y" || event.shiftKey ? "redo" : "undo" });
    else if (node && (event.key === "Delete" || event.key === "Backspace")) send({ do: "delete", id: node.id });
    else if (node && event.key === "Enter") body.querySelector(".wb-inspector input").focus();
    else if (node && event.key in ARROWS) {
      const [dx, dy] = ARROWS[event.key];
      // Under a held key, Python's scenes are some steps behind.
      if (!event.repeat || held?.id !== node.id) held = { ...node };
      const place = [(held.x += KEY_STEP * dx), (held.y += KEY_STEP * dy)];
      Object.assign(node, { x: held.x, y: held.y });
      send({ do: "move", id: node.id, place, goes_on: event.repeat });
    } else return;
    event.preventDefault();
  };

  function addToPalette({ op, hint }) {
    const button = add(palette, "button", { textContent: op, title: hint });
    let wasDragged = false;
    button.onclick = (event) => (wasDragged && event.detail) || send({ do: "add", op, after: model.get("selected") });
    button.onpointerdown = (start) => {
      const move = (_, dx, dy) => (button.style.translate = `${dx}px ${dy}px`);
      follow(start, move, (event, hasMoved) => {
        wasDragged = hasMoved;
        button.style.translate = "";
        const { x, y } = pointOf(event);
        if (hasMoved && hit(event).isCanvas) send({ do: "add", op, place: [x - 70, y - 25] });
      });
    };
  }

  const tool = (textContent, title, onclick) => add(tools, "button", { className: "wb-button", textContent, title, onclick });
  const undo = tool("Undo", "Ctrl+Z", () => send({ do: "undo" }));
  const redo = tool("Redo", "Ctrl+Shift+Z", () => send({ do: "redo" }));
  const remove = tool("Delete", "Delete the selected node", () => send({ do: "delete", id: model.get("selected") }));
  tool("Arrange", "Lay the nodes out afresh", () => send({ do: "arrange" }));
  tool("Fit", "Show the whole graph", fit);
  tool("−", "Zoom out, or Ctrl+wheel", () => zoom(1 / 1.25)).ariaLabel = "Zoom out";
  tool("+", "Zoom in, or Ctrl+wheel", () => zoom(1.25)).ariaLabel = "Zoom in";
  model.get("palette").forEach(addToPalette);
  model.on("change:scene", draw);
  model.on("change:selected", drawSelection);
  draw();

  let width = 0;
  const size = new ResizeObserver(() => {
    if (!canvas.clientWidth || canvas.clientWidth === width) return;
    width = canvas.clientWidth;
    requestAnimationFrame(fit);
  });
  size.observe(canvas);
  return () => size.disconnect();
}

export default { initialize, render };
