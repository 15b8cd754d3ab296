import * as React from 'react';

import { hasLiveWork, isActiveJob } from '../records/facts';
import type { Cell, Cluster, Job } from '../records/wire';
import {
  cellWorkInWords,
  fileName,
  jobInWords,
  otherWorkInWords,
  type WorkInWords
} from '../records/wording';

interface Props {
  /** Undefined if the cluster has gone since the dialog opened. */
  cluster: Cluster | undefined;
  cells: readonly Cell[];
  jobs: readonly Job[];
  /** Whether the server is unreachable, so that the records may be out of date. */
  isStale: boolean;
}

/** The body of the dialog that lists what a stop, a restart or a disconnection would end. */
export function LostWork({ cluster, ...props }: Props): React.JSX.Element {
  return (
    <div className="raylab-LostWork" aria-live="polite">
      {cluster ? (
        <Losses cluster={cluster} {...props} />
      ) : (
        <p>This cluster has already been stopped or disconnected.</p>
      )}
    </div>
  );
}

function Losses({
  cluster,
  cells,
  jobs,
  isStale
}: Props & { cluster: Cluster }): React.JSX.Element {
  const { id, attached, existing } = cluster;
  const lostCells = cells.filter(cell => cell.cluster_id === id && hasLiveWork(cell));
  // Jobs keep running on a cluster that someone else runs.
  const lostJobs = existing ? [] : jobs.filter(job => job.cluster_id === id && isActiveJob(job));
  const entries = [
    ...lostCells.map(cellWorkInWords),
    ...lostJobs.map(jobInWords),
    ...cluster.other_work.map(otherWorkInWords)
  ];
  const isComplete = cluster.work_is_known && !isStale;
  return (
    <>
      {entries.length > 0 && (
        <>
          <p>This work will be lost:</p>
          <ul aria-label="Work that will be lost" tabIndex={0}>
            {entries.map((entry, index) => (
              <Entry key={index} {...entry} />
            ))}
          </ul>
        </>
      )}
      {entries.length === 0 && isComplete && <p>No work is running on it.</p>}
      {!isComplete && <p>Ray has not listed all of its work, so more may be lost.</p>}
      <p>
        Results that are still in Ray are lost too.
        {existing && ' The cluster and its jobs go on.'}
        {attached.length > 0 &&
          ` ${attached.map(fileName).join(', ')} will need ray.init() or %ray_init again; variables are kept.`}
      </p>
    </>
  );
}

/** `aria-atomic` makes a screen reader read the whole line when one of its counts changes. */
function Entry({ prefix, name, details }: WorkInWords): React.JSX.Element {
  return (
    <li aria-atomic="true">
      {prefix}
      {prefix && name && ' '}
      <strong>{name}</strong>
      {details && `: ${details}`}
    </li>
  );
}
