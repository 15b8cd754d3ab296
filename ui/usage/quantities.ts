import { size } from '../records/format';
import type { NodeChart, UsageSeries } from '../records/wire';

export interface Quantity {
  readonly name: string;
  readonly label: string;
  readonly format: (value: number) => string;
}

const percent = (value: number) => `${Math.round(value)} %`;

export const QUANTITIES: readonly Quantity[] = [
  { name: 'gpu_utilization', label: 'GPU utilization', format: percent },
  { name: 'gpu_memory', label: 'GPU memory', format: size },
  { name: 'cpu', label: 'CPU', format: percent },
  { name: 'memory', label: 'RAM', format: size },
  { name: 'object_store', label: 'Object store', format: size }
];

/** One node's readings of one quantity. */
export interface Line extends UsageSeries {
  readonly node: string;
  readonly times: number[];
}

export function linesOf(nodes: readonly NodeChart[], quantity: Quantity): Line[] {
  return nodes.flatMap(({ name: node, times, series }) =>
    series.filter(({ name }) => name === quantity.name).map(one => ({ ...one, node, times }))
  );
}

/** For example `peak 3.1 GB of 80 GB`. */
export function peakInWords(lines: readonly Line[], { format }: Quantity): string {
  const peak = Math.max(0, ...lines.flatMap(({ values }) => values.map(value => value ?? 0)));
  const limit = Math.max(...lines.map(line => line.limit));
  return `peak ${format(peak)}${limit === 100 ? '' : ` of ${format(limit)}`}`;
}
