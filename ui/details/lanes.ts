import type { Task } from '../wire';

export interface Span {
  readonly task: Task;
  readonly start: number;
  readonly end: number;
}

export interface Lane {
  readonly label: string;
  /** A few tasks get a row each, like stairs. Many share rows, unless they overlap. */
  readonly rows: Span[][];
}

// A task's end is recorded by its owner, a moment after the next may have started.
const OVERLAP_SECONDS = 0.05;
const MOST_STEPS = 16;

/** One lane per GPU, and one per worker for tasks without a GPU. */
export function layOut(tasks: readonly Task[], now: number): Lane[] {
  const spans = tasks.flatMap(task => {
    const start = task.started_at;
    const end = task.ended_at ?? (task.state === 'running' ? now : null);
    return start === null || end === null ? [] : [{ task, start, end: Math.max(start, end) }];
  });
  const lanes = new Map<string, Span[][]>();
  for (const span of spans.sort((a, b) => a.start - b.start)) {
    const { gpus, pid } = span.task;
    for (const label of gpus.length ? gpus.map(gpu => `GPU ${gpu}`) : [`worker ${pid}`]) {
      const rows = lanes.get(label) ?? [];
      const free =
        spans.length > MOST_STEPS &&
        rows.find(row => row.at(-1)!.end <= span.start + OVERLAP_SECONDS);
      if (free) {
        free.push(span);
      } else {
        lanes.set(label, [...rows, [span]]);
      }
    }
  }
  return [...lanes]
    .map(([label, rows]) => ({ label, rows }))
    .sort((a, b) => a.label.localeCompare(b.label, 'en', { numeric: true }));
}
