import type { Cell, Counts } from '../../ui/wire';

export function counts(some: Partial<Counts> = {}): Counts {
  return { waiting: 0, running: 0, finished: 0, failed: 0, cancelled: 0, ...some };
}

export function cell(some: Partial<Cell> = {}): Cell {
  return {
    kernel_id: 'k',
    path: 'a/demo.ipynb',
    cell_id: 'c',
    execution_count: 4,
    cluster_id: 'local',
    run_id: 1,
    counts: counts(),
    functions: [],
    waiting: [],
    earlier: counts(),
    nested: counts(),
    held: [],
    gpus: [],
    started_at: 0,
    ended_at: null,
    expected_end: null,
    partial: null,
    lost: null,
    ...some
  };
}
