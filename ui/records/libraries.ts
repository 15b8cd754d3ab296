// What the front end knows of each of Ray's libraries. Their views are in `ui/libraries`.

import type { Workload } from './wire';

export interface Library {
  readonly title: string;
  /** What one of its workloads is called in a sentence. */
  readonly noun: string;
  /** Whether its workloads run until they are deleted, and outlive their kernels. */
  readonly hasApplications?: boolean;
  /** Whether its own tasks run the user's code, so that the server lists them for their logs. */
  readonly hasTaskLogs?: boolean;
}

export const LIBRARIES: Record<Workload['kind'], Library> = {
  data: { title: 'Data', noun: 'dataset', hasTaskLogs: true },
  train: { title: 'Train', noun: 'training run' },
  tune: { title: 'Tune', noun: 'tuning run' },
  serve: { title: 'Serve', noun: 'Serve application', hasApplications: true }
};
