import type * as React from 'react';

import type { Run } from '../common/run';
import type { Counts, Workload } from '../records/wire';

export interface BodyProps {
  workload: Workload;
  isExpanded: boolean;
  /** It is absent in the panel, which has no links to logs. */
  run?: Run;
}

/** How one library's workloads are shown. Each library's folder exports one. */
export interface LibraryView {
  /** Describes a workload in a line, without its title. */
  inWords(workload: Workload): string;
  /** What is shown below that line. */
  Body: React.ComponentType<BodyProps>;
  /** Counts for a bar of states. Otherwise the bar shows `done` of `total`. */
  countsOf?(workload: Workload): Counts | null;
  /** Whether a workload has a bar even while its total is unknown. */
  readonly alwaysHasBar?: boolean;
}
