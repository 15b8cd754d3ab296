import type { TaskState } from '../records';
import type { ErrorGroup, TaskLog, TaskPage } from '../wire';

/** The requests that load the details of one run or program. */
export interface DetailSource {
  tasks(query: { state?: TaskState; offset: number; limit: number }): Promise<TaskPage>;
  timeline: () => Promise<TaskPage>;
  errors: () => Promise<ErrorGroup[]>;
  /** Without `attempt`, this loads the log of the latest. */
  log(taskId: string, attempt?: number): Promise<TaskLog>;
  readonly dashboardUrl: string;
}
