import { duration } from '../ui/format';
import { unfinished } from '../ui/records';
import type { Cell } from '../ui/wire';
import { cellName, countsInWords } from '../ui/wording';

export interface Notice {
  readonly cell: Cell;
  readonly type: 'success' | 'error';
  readonly message: string;
}

/**
 * Decides when long work is worth a notification: at its first failure, and at its end.
 *
 * Only work that was seen unfinished counts, so a reload announces nothing old.
 */
export class Notices {
  next(cells: ReadonlyMap<string, Cell>, now: number, longSeconds: number): Notice[] {
    const notices: Notice[] = [];
    const watched = new Map<string, boolean>();
    for (const [key, cell] of cells) {
      const run = `${key}/${cell.run_id}`;
      const elapsed = (cell.ended_at ?? now) - cell.started_at;
      const isLong = elapsed >= longSeconds;
      const summary = `${cellName(cell)}: ${countsInWords(cell.counts)}`;
      if (unfinished(cell.counts)) {
        const hasFailed = isLong && cell.counts.failed > 0;
        if (hasFailed && this._failureIsTold.get(run) === false) {
          notices.push({ cell, type: 'error', message: `${summary}.` });
        }
        watched.set(run, hasFailed);
      } else if (this._failureIsTold.has(run) && isLong) {
        const type = cell.counts.failed || cell.lost ? 'error' : 'success';
        const message = `${summary} after ${duration(elapsed)}. ${cell.lost ?? ''}`.trim();
        notices.push({ cell, type, message });
      }
    }
    this._failureIsTold = watched;
    return notices;
  }

  private _failureIsTold = new Map<string, boolean>();
}
