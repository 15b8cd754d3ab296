import type { Task } from '../records/wire';

export interface Span {
  readonly task: Task;
  readonly start: number;
  readonly end: number;
}

export interface Lane {
  readonly kind: 'GPU' | 'worker';
  /** The GPU's label or the worker's process id. */
  readonly id: string;
  /** With few tasks, each has its own row. With many, those that don't overlap share a row. */
  readonly rows: Span[][];
}

// Ray records a task's end in the process that submitted it, so the recorded time can be slightly
// later than the start of the next task. An overlap this short is ignored.
const OVERLAP_SECONDS = 0.05;
const MAX_TASKS_WITH_OWN_ROW = 16;

/** Returns one lane for each GPU, then one for each worker that ran tasks without a GPU. */
export function layOut(tasks: readonly Task[], now: number): Lane[] {
  const spans = tasks.flatMap(task => {
    const start = task.started_at;
    const end = task.ended_at ?? (task.state === 'running' ? now : null);
    return start === null || end === null ? [] : [{ task, start, end: Math.max(start, end) }];
  });
  const sharesRows = spans.length > MAX_TASKS_WITH_OWN_ROW;
  const lanes = { GPU: new Map<string, Span[][]>(), worker: new Map<string, Span[][]>() };
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    const { gpus, pid } = span.task;
    const kind = gpus.length > 0 ? 'GPU' : 'worker';
    for (const id of kind === 'GPU' ? gpus : [String(pid)]) {
      const rows = lanes[kind].get(id) ?? [];
      const freeRow = rows.find(row => row.at(-1)!.end <= span.start + OVERLAP_SECONDS);
      if (sharesRows && freeRow) {
        freeRow.push(span);
      } else {
        lanes[kind].set(id, [...rows, [span]]);
      }
    }
  }
  return (['GPU', 'worker'] as const).flatMap(kind =>
    [...lanes[kind]]
      .map(([id, rows]) => ({ kind, id, rows }))
      .sort((a, b) => a.id.localeCompare(b.id, 'en', { numeric: true }))
  );
}
