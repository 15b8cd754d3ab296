import * as React from 'react';
import uPlot from 'uplot';

import type { CellSpan } from '../records/wire';
import { cellName } from '../records/wording';
import { peakInWords, type Line, type Quantity } from './quantities';

const COLOURS = ['blue', 'orange', 'green', 'purple', 'red', 'teal', 'brown', 'pink'];
const DASHES = [[], [6, 3], [2, 2], [8, 3, 2, 3]];

interface Props {
  quantity: Quantity;
  lines: readonly Line[];
  since: number;
  until: number;
  height: number;
  /** With these, the plot has axes and a legend. Without them, it is a bare lane. */
  cells?: readonly CellSpan[];
}

export function Plot(props: Props): React.JSX.Element {
  const { quantity, lines, height } = props;
  const node = React.useRef<HTMLDivElement>(null);
  const plot = React.useRef<uPlot | null>(null);
  const latest = React.useRef(props);
  const names = lines.map(line => line.node).join('\n');
  React.useEffect(() => {
    latest.current = props;
  });
  React.useEffect(() => {
    const parent = node.current!;
    const created = new uPlot(options(parent, latest), dataOf(latest.current.lines), parent);
    const observer = new ResizeObserver(() => {
      if (parent.clientWidth) {
        created.setSize({ width: parent.clientWidth, height });
      }
    });
    observer.observe(parent);
    plot.current = created;
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [names, height]);
  React.useEffect(() => plot.current?.setData(dataOf(lines)));
  const label = `${quantity.label} over time, ${peakInWords(lines, quantity)}`;
  return <div ref={node} className="raylab-Plot" role="img" aria-label={label} />;
}

function dataOf(lines: readonly Line[]): uPlot.AlignedData {
  return uPlot.join(lines.map(({ times, values }) => [times, values]));
}

/** Colours are looked up at each drawing, so that they follow the theme. */
function options(parent: HTMLElement, latest: { readonly current: Props }): uPlot.Options {
  const { quantity, lines, height, cells } = latest.current;
  const variable = (name: string) => () => getComputedStyle(parent).getPropertyValue(name).trim();
  const colour = (index: number) => variable(`--md-${COLOURS[index % COLOURS.length]}-500`);
  const rule = { stroke: variable('--jp-border-color3'), width: 1 };
  const axis = { show: !!cells, stroke: variable('--jp-ui-font-color2'), grid: rule, ticks: rule };
  const limit = () => Math.max(...latest.current.lines.map(line => line.limit));
  return {
    width: parent.clientWidth || 300,
    height,
    padding: cells ? [16, 8, 0, 0] : [1, 0, 1, 0],
    legend: { show: !!cells },
    cursor: { show: !!cells, y: false, drag: { x: false }, sync: { key: 'raylab' } },
    scales: {
      x: { range: () => [latest.current.since, latest.current.until] },
      y: { range: () => [0, limit()] }
    },
    axes: [
      { ...axis, size: 26, space: 80, values: (_, times) => times.map(clockTime) },
      {
        ...axis,
        size: 64,
        splits: () => [0, limit() / 2, limit()],
        values: (_, values) => values.map(value => (value ? quantity.format(value) : '0'))
      }
    ],
    series: [
      { label: 'Time', value: (_, time) => (time === null ? '–' : clockTime(time)) },
      ...lines.map(({ node }, index): uPlot.Series => ({
        label: node,
        stroke: colour(index),
        fill: lines.length > 1 ? undefined : () => `${colour(index)()}30`,
        dash: DASHES[index % DASHES.length],
        width: 1.5,
        points: { show: false },
        value: (_, value) => (value === null || value === undefined ? '–' : quantity.format(value))
      }))
    ],
    hooks: { drawClear: [plot => markCells(plot, latest.current.cells ?? [], axis.stroke())] }
  };
}

/** Shades the time in which each cell had work, and names those that have room. */
function markCells(plot: uPlot, cells: readonly CellSpan[], colour: string): void {
  const { ctx, bbox } = plot;
  const x = (time: number) => Math.max(bbox.left, plot.valToPos(time, 'x', true));
  const isOneNotebook = cells.every(({ path }) => path === cells[0]!.path);
  let freeFrom = 0;
  ctx.save();
  ctx.fillStyle = colour;
  ctx.font = `${11 * uPlot.pxRatio}px system-ui, sans-serif`;
  ctx.textAlign = 'left';
  ctx.textBaseline = 'bottom';
  for (const cell of cells) {
    const [left, right] = [x(cell.started_at), x(cell.ended_at)];
    const name = isOneNotebook ? `[${cell.execution_count ?? ' '}]` : cellName(cell);
    ctx.globalAlpha = 0.12;
    ctx.fillRect(left, bbox.top, Math.max(uPlot.pxRatio, right - left), bbox.height);
    ctx.globalAlpha = 1;
    if (left >= freeFrom) {
      ctx.fillText(name, left, bbox.top - 2);
      freeFrom = left + ctx.measureText(`${name} `).width;
    }
  }
  ctx.restore();
}

function clockTime(time: number): string {
  const date = new Date(time * 1000);
  const day = Date.now() - date.getTime() > 86_400_000 ? ({ weekday: 'short' } as const) : {};
  const second = date.getSeconds() ? ({ second: '2-digit' } as const) : {};
  return date.toLocaleString('en-GB', { ...day, hour: '2-digit', minute: '2-digit', ...second });
}
