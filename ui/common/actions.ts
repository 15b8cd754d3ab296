// What the views can ask the application to do.

import type { HolderGroup } from '../records/facts';
import type { Cell, CellRef, Frame, Job, SavedRun } from '../records/wire';
import type { DetailSource } from './detail-source';

export interface CellActions {
  /** Cancel all of a cell's runs. */
  cancel(cell: Cell, force: boolean): void;
  /** Cancel one run or program, or one of its tasks. */
  cancelRun(run: Cell, force: boolean, taskId?: string): void;
  release(clusterId: string, holders: HolderGroup): void;
  addNode(clusterId: string): void;
  deleteApplication(clusterId: string, name: string): void;
  /** Go to a cell and, if one is given, select a frame's line in it. */
  reveal(cell: CellRef, frame?: Frame): void;
  readPrompt(kernelId: string, pauseId: string): Promise<string>;
  enterCommand(kernelId: string, pauseId: string, command: string): void;
  detailSource(clusterId: string, runId: string): DetailSource;
}

export interface HistoryActions {
  deleteRun(run: SavedRun): void;
  deleteHistory(): void;
}

export interface JobActions extends Pick<CellActions, 'reveal'> {
  loadLog(job: Job): Promise<string>;
  /** The address from which a job's whole log can be downloaded. */
  logUrl(job: Job): string;
  stopJob(job: Job): void;
}
