// Draws each `.chart` from its `data-graph` with uPlot. Names go into the page only as text.
"use strict";

(() => {
  const COLOURS = 10;
  /** Among more lines than there are colours, only the lowest few get one. */
  const PICKED_OUT = 3;
  const charts = new Map();

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...children);
    return made;
  }

  function quantity({ unit, sign }, value, digits = 3) {
    const plain = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: Math.max(digits, String(Math.trunc(number)).length) });
    const scaled = (base, units) => {
      const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base) + 1e-9));
      return `${plain(value / base ** power)} ${units[power]}`;
    };
    if (unit === "B") return scaled(1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
    if (unit === "B/s") return scaled(1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
    if (unit === "J") return scaled(1000, ["J", "kJ", "MJ", "GJ", "TJ"]);
    if (sign) return `${sign}${value < 100 && value % 1 && value >= 0.1 ? value.toFixed(2) : plain(value)}`;
    if (unit === "%") return `${plain(value)}%`;
    return ["GPUs", "errors", "cores"].includes(unit) ? plain(value) : `${plain(value)} ${unit}`;
  }

  /** Steps between an axis' marks, where the usual ones would give 18.6 GiB or half a GPU. */
  function increments(unit) {
    const powers = (base) => Array.from({ length: 60 / Math.log2(base) }, (_, power) => base ** power);
    if (unit === "B") return powers(2);
    return unit === "errors" ? powers(10).flatMap((power) => [power, 2 * power, 5 * power]) : undefined;
  }

  const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
  const asDay = format({ month: "short", day: "numeric" });
  const asMonth = format({ year: "numeric", month: "short" });
  const asMinute = format({ hour: "numeric", minute: "2-digit" });
  const asSecond = format({ hour: "numeric", minute: "2-digit", second: "2-digit" });
  const asMoment = format({ dateStyle: "medium", timeStyle: "medium" });

  function timeMarks(_plot, marks, _axis, _space, step) {
    return marks.map((seconds) => {
      const time = new Date(seconds * 1000);
      if (step >= 28 * 86_400) return asMonth(time);
      if (time.getHours() + time.getMinutes() + time.getSeconds() === 0) return asDay(time);
      return step < 60 ? asSecond(time) : asMinute(time);
    });
  }

  /** A point between two gaps has no line, so it gets a dot. */
  function lonePoints(plot, line) {
    const values = plot.data[line];
    return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
  }

  class Chart {
    /** Labels of the lines that the viewer has turned off. */
    hidden = new Set();

    constructor(root) {
      this.root = root;
      this.area = Object.assign(element("div", "plot"), { tabIndex: 0, role: "group" });
      this.area.ariaLabel = "Graph. Left and right arrows read it, and Enter zooms in.";
      this.readout = Object.assign(element("div", "readout"), { role: "status" });
      this.keys = element("div", "keys");
      root.replaceChildren(this.area, this.keys, this.readout);
      this.area.addEventListener("keydown", (event) => this.onKey(event));
      this.area.addEventListener("blur", () => this.plot?.setCursor({ left: -10, top: -10 }));
      this.sizes = new ResizeObserver(() => this.plot?.setSize(this.size()));
      this.sizes.observe(this.area);
    }

    size() {
      return { width: this.area.clientWidth, height: this.area.clientHeight };
    }

    /** A canvas cannot use the style sheet's variables, so they are resolved on an element. */
    colour(name) {
      this.keys.style.color = `var(--${name})`;
      const { color } = getComputedStyle(this.keys);
      this.keys.style.color = "";
      return color;
    }

    update(restyle) {
      const json = this.root.dataset.graph;
      if (json === this.json && !restyle) return;
      this.json = json;
      this.graph = JSON.parse(json);
      const { unit, times, lines } = this.graph;
      const data = [times, ...lines.map((line) => line.values)];
      const blank = lines.every((line) => line.values.every((value) => value == null));
      const shape = JSON.stringify([unit, blank, lines.map((line) => [line.label, line.estimated])]);
      if (shape === this.shape && !restyle) return this.plot?.setData(data);
      this.shape = shape;
      if (lines.length === 1) this.hidden.clear();
      this.plot?.destroy();
      this.plot = null;
      this.readout.replaceChildren();
      this.area.replaceChildren(blank ? element("p", "empty", "There is nothing to draw in this time frame.") : "");
      this.styles = this.styleLines(lines);
      this.drawKeys(blank ? [] : lines);
      if (!blank) this.plot = new uPlot(this.options(), data, this.area);
    }

    styleLines(lines) {
      const named = lines.filter((line) => !line.rest).length;
      const firstColoured = named > COLOURS + 1 ? named - PICKED_OUT : 0;
      const grey = this.colour("line-rest");
      return lines.map((line, at) => {
        if (line.rest || at - firstColoured >= COLOURS) return { stroke: grey, width: 1.5, dash: [5, 3], keyed: true };
        if (at < firstColoured) return { stroke: grey, width: 1, alpha: 0.35, keyed: false };
        return { stroke: this.colour(`line-${at - firstColoured}`), width: 1.5, keyed: true };
      });
    }

    key(at) {
      const key = element("i", "key");
      key.style.background = this.styles[at].stroke;
      return key;
    }

    drawKeys(lines) {
      const focused = this.keys.contains(document.activeElement) ? document.activeElement.textContent : null;
      const button = (line, at) => {
        const made = element("button", "", this.key(at), line.estimated && !lines.every((other) => other.estimated) ? `${line.label} ~` : line.label);
        Object.assign(made, { type: "button", title: line.estimated ? "An estimate" : "" });
        made.ariaPressed = !this.hidden.has(line.label);
        made.addEventListener("click", () => {
          const show = this.hidden.delete(line.label);
          if (!show) this.hidden.add(line.label);
          made.ariaPressed = show;
          this.plot.setSeries(at + 1, { show });
        });
        made.addEventListener("mouseenter", () => this.plot.setSeries(at + 1, { focus: true }));
        made.addEventListener("mouseleave", () => this.plot.setSeries(null, { focus: true }));
        return made;
      };
      const needed = lines.length > 1;
      const buttons = lines.flatMap((line, at) => (needed && this.styles[at].keyed ? [button(line, at)] : []));
      this.keys.replaceChildren(...buttons);
      buttons.find((made) => made.textContent === focused)?.focus();
    }

    options() {
      const { unit, lines } = this.graph;
      const axis = { stroke: this.colour("muted"), font: "11px Inter, system-ui, sans-serif", ticks: { show: false } };
      const series = (line, at) => ({
        ...this.styles[at],
        show: !this.hidden.has(line.label),
        points: { show: false, filter: lonePoints, size: 4, width: 0, fill: this.styles[at].stroke },
      });
      const top = (most) => (unit === "%" && most > 60 ? Math.max(100, most) : uPlot.rangeNum(0, most || 1, 0.05, true)[1]);
      return {
        ...this.size(),
        padding: [10, 20, 0, 0],
        legend: { show: false },
        focus: { alpha: 0.2 },
        cursor: { y: false, points: { show: false }, drag: { x: true, setScale: false, dist: 6 }, bind: { dblclick: () => null } },
        scales: { x: { range: () => [this.graph.from, this.graph.to] }, y: { range: (_plot, _least, most) => [0, top(most)] } },
        axes: [
          { ...axis, size: 26, space: 80, grid: { show: false }, values: timeMarks },
          {
            ...axis,
            incrs: increments(unit),
            grid: { stroke: this.colour("line"), width: 1 },
            values: (_plot, marks) => marks.map((mark) => quantity(this.graph, mark)),
            size: (_plot, texts) => 16 + 6.5 * Math.max(4, ...(texts ?? []).map((text) => text.length)),
          },
        ],
        series: [{}, ...lines.map(series)],
        hooks: { setCursor: [() => this.read()], setSelect: [() => this.zoomToSelection()] },
      };
    }

    read() {
      if (!this.plot) return;
      const { idx: at, left } = this.plot.cursor;
      if (at == null || left < 0) return this.readout.replaceChildren();
      const { times, lines } = this.graph;
      const rows = lines.map((line, number) => ({ line, number, value: line.values[at] }));
      const listed = rows.filter(({ line, number }) => this.styles[number].keyed && !this.hidden.has(line.label));
      const row = ({ line, number, value }) => {
        const text = value == null ? "–" : `${line.estimated ? "~" : ""}${quantity(this.graph, value, 4)}`;
        return element("p", "", this.key(number), element("span", "", line.label), element("strong", "", text));
      };
      listed.sort((a, b) => (b.value ?? -1) - (a.value ?? -1));
      this.readout.replaceChildren(element("p", "muted", asMoment(times[at] * 1000)), ...listed.map(row));
      const x = this.plot.over.offsetLeft + left;
      const width = this.readout.offsetWidth;
      this.readout.style.left = `${x + width + 24 > this.root.clientWidth ? Math.max(0, x - width - 8) : x + 20}px`;
    }

    zoom(from, to) {
      document.dispatchEvent(new CustomEvent("gpuherd:zoom", { detail: { from, to: Math.max(to, from + 1) } }));
    }

    zoomToSelection() {
      const { left, width } = this.plot.select;
      this.plot.setSelect({ left: 0, width: 0 }, false);
      if (width > 0) this.zoom(this.plot.posToVal(left, "x"), this.plot.posToVal(left + width, "x"));
    }

    onKey(event) {
      if (!this.plot) return;
      const { from, to, times } = this.graph;
      const at = this.plot.cursor.idx ?? times.length;
      const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: times.length - 1 }[event.key];
      if (next !== undefined) {
        event.preventDefault();
        const time = times[Math.max(0, Math.min(times.length - 1, next))];
        this.plot.setCursor({ left: this.plot.valToPos(time, "x"), top: 10 });
      } else if (event.key === "Enter") {
        const [middle, half] = [times[at] ?? (from + to) / 2, (to - from) / 8];
        this.zoom(Math.max(from, middle - half), Math.min(to, middle + half));
      }
    }
  }

  function drawAll(restyle) {
    for (const [root, chart] of charts) {
      if (root.isConnected) continue;
      chart.sizes.disconnect();
      chart.plot?.destroy();
      charts.delete(root);
    }
    for (const root of document.querySelectorAll(".chart")) {
      if (!charts.has(root)) charts.set(root, new Chart(root));
      charts.get(root).update(restyle);
    }
  }

  document.addEventListener("gpuherd:changed", () => drawAll(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(true));
})();
