import type { TaskState } from '../records/facts';
import type { ErrorGroup, Sample, TaskLog, TaskPage, ThreadStack } from '../records/wire';

/** The requests that load the details of one run or program. */
export interface DetailSource {
  tasks(query: { state?: TaskState; offset: number; limit: number }): Promise<TaskPage>;
  timeline: () => Promise<TaskPage>;
  /** With `taskId`, this loads that task's own error. */
  errors(taskId?: string): Promise<ErrorGroup[]>;
  /** Without `attempt`, this loads the log of the latest. Without a task, a saved job's own. */
  log(taskId?: string, attempt?: number): Promise<TaskLog>;
  stack(taskId: string): Promise<ThreadStack[]>;
  /** With `taskId`, this samples that task for a few seconds. Without, it loads the whole run's. */
  profile(taskId?: string): Promise<Sample[]>;
  numbers: () => Promise<TaskPage>;
  /** What the cell itself has printed. */
  output(): Promise<TaskLog>;
  readonly dashboardUrl: string;
}
