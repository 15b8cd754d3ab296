import type { CellActions } from '../actions';
import type { TaskState } from '../records';
import type { Cell, ErrorGroup, TaskLog, TaskPage } from '../wire';

/** The requests with which an expanded strip loads the details of its cell's latest run. */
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
  /** The id of the task whose log is shown. */
  logTaskId: string | null;
  onShowLog: (taskId: string) => void;
}
