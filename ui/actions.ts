// What the views can ask the application to do.

import type { HolderGroup } from './records';
import type { CellRef, Job } from './wire';

export interface CellActions {
  cancel(cell: CellRef, force: boolean, taskId?: string): void;
  release(holders: HolderGroup): void;
  reveal(cell: CellRef): void;
}

export interface JobActions {
  loadLog(job: Job): Promise<string>;
  /** The address from which a job's whole log can be downloaded. */
  logUrl(job: Job): string;
  stopJob(job: Job): void;
}
