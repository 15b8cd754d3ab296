import type { CellActions } from '../actions';
import type { TaskState } from '../records';
import type { Cell, ErrorGroup, TaskLog, TaskPage } from '../wire';

/** Where an opened strip gets the detail of its cell's latest run. */
export interface DetailSource {
  tasks(query: { state?: TaskState; offset: number; limit: number }): Promise<TaskPage>;
  timeline: () => Promise<TaskPage>;
  errors: () => Promise<ErrorGroup[]>;
  log(taskId: string): Promise<TaskLog>;
  readonly dashboardUrl: string;
}

export interface TabProps {
  cell: Cell;
  now: number;
  isLive: boolean;
  actions: CellActions;
  source: DetailSource;
  /** The task whose log is shown. */
  logged: string | null;
  onShowLog: (taskId: string) => void;
}
