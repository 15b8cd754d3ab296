import * as React from 'react';

import { LinkButton, Message, Phrases, ProgressBar, useLimit } from '../common/parts';
import type { Run } from '../common/run';
import { joinWithDots } from '../records/format';
import type { Part, Workload } from '../records/wire';
import { gpuList } from '../records/wording';
import { amountInWords, partName } from './wording';

const MAX_ROWS = 12;
const MAX_RANKS = 4;
const MAX_RANKS_WHEN_OPEN = 16;
const MAX_SILENT_RANKS = 3;

/** What needs attention in a workload, which shows even while its strip is closed. */
export function Problems({ workload, run }: { workload: Workload; run?: Run }): React.JSX.Element {
  return (
    <>
      <FirstFailure parts={workload.parts} workload={workload} run={run} />
      {run && <SilentRanks ranks={workload.parts} run={run} />}
      {workload.note && (
        <p className="raylab-Callout raylab-mod-warn" role="status">
          <Message text={workload.note} />
        </p>
      )}
    </>
  );
}

/** A row with a bar for each part. Without a run, there are no links to logs. */
export function PartRows(props: {
  label: string;
  parts: readonly Part[];
  describe: (part: Part) => string;
  run?: Run;
}): React.JSX.Element | null {
  const [shown, more] = useLimit(props.parts, MAX_ROWS);
  if (!shown.length) {
    return null;
  }
  return (
    <>
      <ul className="raylab-Parts" aria-label={props.label}>
        {shown.map((part, index) => (
          <li key={index}>
            <span className="raylab-Clipped" title={part.name}>
              {part.name}
            </span>
            <ProgressBar of={part} label={part.name} />
            <span className="raylab-Parts-facts">
              <span className={part.state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}>
                <Phrases text={props.describe(part)} />
              </span>{' '}
              {!part.note && <Slowest part={part} />}{' '}
              {props.run && <PartLinks part={part} run={props.run} />}
            </span>
            {part.note && (
              <span className="raylab-Parts-note">
                <Slowest part={part} /> <Message text={part.note} />
              </span>
            )}
          </li>
        ))}
      </ul>
      {more}
    </>
  );
}

function Slowest({ part }: { part: Part }): React.ReactNode {
  return part.mark === 'slowest' && <span className="raylab-Badge">slowest</span>;
}

/** A row for each rank of a training run or of a `distributed` call. */
export function Ranks(props: {
  ranks: readonly Part[];
  /** Says how far a rank has come. */
  describe?: (rank: Part) => string;
  run: Run;
}): React.JSX.Element | null {
  const { ranks, describe = amountInWords, run } = props;
  const [shown, more] = useLimit(ranks, run.isOpen ? MAX_RANKS_WHEN_OPEN : MAX_RANKS);
  if (!shown.length) {
    return null;
  }
  return (
    <>
      <ul className="raylab-Parts raylab-Ranks" aria-label="Ranks">
        {shown.map((rank, index) => (
          <li key={index}>
            <span className="raylab-NoWrap">{partName(rank)}</span>{' '}
            <span className={rank.state === 'failed' ? 'raylab-Failed' : 'raylab-Quiet'}>
              <Phrases
                text={joinWithDots([rank.state, describe(rank), rank.node, gpuList(rank.gpus)])}
              />{' '}
              {rank.mark === 'silent' ? <span className="raylab-Badge">silent</span> : rank.note}
            </span>{' '}
            <span className="raylab-Parts-facts">
              <PartLinks part={rank} run={run} />
            </span>
          </li>
        ))}
      </ul>
      {more}
    </>
  );
}

/** Points out the ranks that the others wait for. */
export function SilentRanks(props: { ranks: readonly Part[]; run: Run }): React.JSX.Element {
  const silent = props.ranks.filter(({ mark }) => mark === 'silent');
  const [shown, more] = useLimit(silent, MAX_SILENT_RANKS);
  return (
    <>
      {shown.map(rank => (
        <p
          key={partName(rank)}
          className="raylab-Silent raylab-Reason raylab-Callout raylab-mod-warn"
        >
          {/* The note counts the seconds, so a screen reader is alerted with text that stays. */}
          <span className="raylab-Hidden" role="alert">
            {partName(rank)} is silent.
          </span>
          <span>{rank.note}</span>
          <PartLinks part={rank} run={props.run} />
        </p>
      ))}
      {more}
    </>
  );
}

export function PartLinks({ part, run }: { part: Part; run: Run }): React.JSX.Element | null {
  const { task_id: id, stack_url } = part;
  const name = partName(part);
  if (!run.isReachable) {
    return null;
  }
  return (
    <>
      {id && (
        <LinkButton aria-label={`Log of ${name}`} onClick={() => run.showLog({ id, name })}>
          Log
        </LinkButton>
      )}{' '}
      {id && stack_url && (
        <LinkButton aria-label={`Stack of ${name}`} onClick={() => run.showStack({ id, name })}>
          Stack
        </LinkButton>
      )}
    </>
  );
}

/** The line that names a failure, which opens to its traceback. */
export function Failure(props: {
  of: Pick<Part, 'error' | 'traceback'>;
  /** The name of what failed. */
  subject?: string;
}): React.JSX.Element {
  const { error, traceback } = props.of;
  const line = (
    <>
      {props.subject && `${props.subject}: `}
      <span className="raylab-Failed">{error}</span>
    </>
  );
  if (!traceback) {
    return <p className="raylab-Failure">{line}</p>;
  }
  return (
    <details className="raylab-Failure">
      <summary title="Show the traceback">{line}</summary>
      <pre className="raylab-Pre" tabIndex={0}>
        {traceback}
      </pre>
    </details>
  );
}

/** Shows the error of the first part that has one, or else that of the whole workload. */
export function FirstFailure(props: {
  parts: readonly Part[];
  workload?: Workload;
  run?: Run;
}): React.JSX.Element | null {
  const { parts, workload, run } = props;
  const failed = parts.filter(({ error }) => error);
  const part = failed.find(({ error }) => error === workload?.error) ?? failed[0];
  if (!part) {
    return workload?.error ? <Failure of={workload} /> : null;
  }
  return (
    <div className="raylab-FirstFailure">
      <Failure of={part} subject={partName(part)} />
      {run && <PartLinks part={part} run={run} />}
    </div>
  );
}
