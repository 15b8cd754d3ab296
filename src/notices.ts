import { isWorking, total } from '../ui/records/facts';
import { duration } from '../ui/records/format';
import type { Cell } from '../ui/records/wire';
import { cellName } from '../ui/records/wording';
import { runInWords } from '../ui/strip/summary';

export interface Notice {
  readonly cell: Cell;
  readonly type: 'success' | 'error';
  readonly message: string;
}

interface UnfinishedRun {
  readonly isLongWithFailure: boolean;
}

/**
 * Decides when to notify the user about a long run: at its first failure, and at its end.
 *
 * Only runs that were once seen unfinished count, so reloading the page announces no old runs.
 */
export class Notices {
  /** Take the latest cells, and return the notifications that have become due. */
  update(cells: Iterable<Cell>, now: number, minimumSeconds: number): Notice[] {
    const notices: Notice[] = [];
    const unfinishedRuns = new Map<string, UnfinishedRun>();
    for (const cell of cells) {
      const previous = this._unfinishedRuns.get(cell.id);
      // Nested tasks may outlive the run's own, whose end is the only one that is recorded.
      const endedAt = total(cell.nested) > 0 ? null : cell.ended_at;
      const elapsed = (endedAt ?? now) - cell.started_at;
      const isLong = elapsed >= minimumSeconds;
      const summary = () => `${cellName(cell)}: ${runInWords(cell)}`;
      if (isWorking(cell)) {
        const isLongWithFailure = isLong && cell.state === 'failed';
        if (isLongWithFailure && previous && !previous.isLongWithFailure) {
          notices.push({ cell, type: 'error', message: `${summary()}.` });
        }
        unfinishedRuns.set(cell.id, { isLongWithFailure });
      } else if (previous && isLong) {
        const type = cell.state === 'failed' || cell.lost ? 'error' : 'success';
        const message = `${summary()} after ${duration(elapsed)}. ${cell.lost ?? ''}`.trim();
        notices.push({ cell, type, message });
      }
    }
    this._unfinishedRuns = unfinishedRuns;
    return notices;
  }

  /** The runs that were unfinished at the previous update, by id. */
  private _unfinishedRuns = new Map<string, UnfinishedRun>();
}
