import { plural } from '../records/format';
import type { NodeUsage } from '../records/wire';

export type Amounts = Pick<
  NodeUsage,
  'total' | 'reserved' | 'memory_used' | 'spilled' | 'spilled_is_total'
>;

/** Nodes with the same CPUs and GPUs, and the sums of their resources. */
export interface NodeGroup extends Amounts {
  readonly key: string;
  readonly title: string;
  readonly nodes: NodeUsage[];
}

export function groupNodes(nodes: readonly NodeUsage[]): NodeGroup[] {
  const byKind = new Map<string, NodeUsage[]>();
  for (const node of nodes) {
    const kind = kindOf(node);
    byKind.set(kind, [...(byKind.get(kind) ?? []), node]);
  }
  return [...byKind].map(([key, same]) => ({
    key,
    title: `${plural(same.length, 'node')} of ${key}`,
    nodes: same,
    total: sum(same.map(node => node.total)),
    reserved: sum(same.map(node => node.reserved)),
    // Several nodes may be on one machine, so their use of its memory is not summed.
    memory_used: null,
    spilled: same.reduce((bytes, node) => bytes + node.spilled, 0),
    spilled_is_total: same.some(node => node.spilled_is_total)
  }));
}

function kindOf({ total, gpus }: NodeUsage): string {
  const cpus = plural(total.CPU ?? 0, 'CPU');
  const model = gpus[0]?.model;
  if (!total.GPU) {
    return cpus;
  }
  return `${model ? `${total.GPU}x${model}` : plural(total.GPU, 'GPU')}, ${cpus}`;
}

function sum(parts: readonly Record<string, number>[]): Record<string, number> {
  const sums = new Map<string, number>();
  for (const [name, amount] of parts.flatMap(part => Object.entries(part))) {
    sums.set(name, (sums.get(name) ?? 0) + amount);
  }
  return Object.fromEntries(sums);
}
