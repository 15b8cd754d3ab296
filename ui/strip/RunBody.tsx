import * as React from 'react';

import { Metrics } from '../common/Curve';
import {
  Bar,
  LinkButton,
  Message,
  Phrases,
  ProgressBar,
  SmallButton,
  useLimit
} from '../common/parts';
import type { Run } from '../common/run';
import { FirstFailure, Ranks, SilentRanks } from '../libraries/Parts';
import { amountInWords } from '../libraries/wording';
import { Workloads } from '../libraries/Workloads';
import { STATES, hasLeftovers, isWorking, total, unfinished } from '../records/facts';
import { number } from '../records/format';
import type { Advice, Cell } from '../records/wire';
import { countsInWords, gpuList } from '../records/wording';
import { Pauses } from './Pauses';
import { Reasons } from './Reasons';
import { failedActorsInWords, gpuUseInWords } from './summary';

const MAX_FUNCTIONS = 6;

/**
 * What is shown below a run's first line, apart from its tabs.
 *
 * A run that has ended, or one with `isBrief`, shows only what needs attention until it is opened.
 */
export function RunBody(props: { run: Run; isBrief?: boolean }): React.JSX.Element {
  const { run, isBrief = false } = props;
  const { cell, isOpen } = run;
  // Once a run's own tasks have ended, its first line has these counts.
  const hasOwnTasks = unfinished(cell.counts) > 0;
  const isExpanded = isOpen || (isWorking(cell) && !isBrief);
  return (
    <>
      {hasOwnTasks && !isBrief && <Legend cell={cell} />}
      {hasOwnTasks && !isBrief && total(cell.nested) > 0 && (
        <p className={cell.nested.failed ? 'raylab-Failed' : undefined}>
          Nested tasks: {countsInWords(cell.nested)}
        </p>
      )}
      {hasOwnTasks && !isBrief && cell.failed_actors > 0 && (
        <p className="raylab-Failed">{failedActorsInWords(cell)}</p>
      )}
      {isExpanded && cell.functions.length > 1 && <Functions cell={cell} />}
      {!run.isStale && <Pauses cell={cell} actions={run.actions} />}
      <FirstFailure parts={cell.ranks} run={run} />
      <SilentRanks ranks={cell.ranks} run={run} />
      {isExpanded && <Reported cell={cell} />}
      {isExpanded && <Ranks ranks={cell.ranks} run={run} />}
      <Workloads run={run} isBrief={isBrief} />
      {isWorking(cell) && !isBrief && cell.gpu_use && (
        <p className="raylab-Quiet">
          <Phrases text={gpuUseInWords(cell.gpu_use)} />
        </p>
      )}
      {!run.isStale && <Reasons run={run} />}
      {!run.isStale && hasLeftovers(cell) && <p>Some of its workers still hold resources.</p>}
      {cell.partial && <p className="raylab-Quiet">{cell.partial}</p>}
    </>
  );
}

export function AdviceLines({ cell }: { cell: Cell }): React.ReactNode {
  return cell.advice.map(advice => {
    // These have figures that change with each reading, so they are not read out.
    const hasFigures = advice.code.startsWith('gpu_') || advice.code === 'slow_setup';
    return (
      <AdviceLine key={hasFigures ? advice.code : advice.message} {...{ advice, hasFigures }} />
    );
  });
}

function AdviceLine(props: { advice: Advice; hasFigures: boolean }): React.JSX.Element {
  const { code, message, snippet } = props.advice;
  const [showsCode, setShowsCode] = React.useState(false);
  return (
    <div
      className={`raylab-Advice ${code === 'cache_earlier' ? 'raylab-Quiet' : 'raylab-Callout raylab-mod-warn'}`}
      data-code={code}
      role={props.hasFigures ? undefined : 'status'}
    >
      <Message text={message} />{' '}
      {snippet && (
        <LinkButton aria-expanded={showsCode} onClick={() => setShowsCode(!showsCode)}>
          {showsCode ? 'Hide the code' : 'Show the code'}
        </LinkButton>
      )}
      {snippet && showsCode && (
        <>
          <pre className="raylab-Pre" tabIndex={0}>
            {snippet}
          </pre>
          <SmallButton
            onClick={() => void navigator.clipboard.writeText(snippet)}
            hidden={!navigator.clipboard}
          >
            Copy
          </SmallButton>
        </>
      )}
    </div>
  );
}

export function ErrorsLink({ run }: { run: Run }): React.ReactNode {
  return (
    run.cell.state === 'failed' &&
    run.isReachable && (
      <LinkButton title="Open the Errors tab" onClick={() => run.showErrors()}>
        Errors
      </LinkButton>
    )
  );
}

function Legend({ cell }: { cell: Cell }): React.JSX.Element {
  const counts = { ...cell.counts, finished: cell.counts.finished - cell.reused };
  return (
    <p className="raylab-Legend">
      {cell.reused > 0 && (
        <span title="These calls got saved results, and did not run">
          <span className="raylab-Swatch raylab-Fill raylab-mod-finished" />
          {number(cell.reused)} reused{' '}
        </span>
      )}
      {STATES.filter(state => counts[state]).map(state => (
        <span key={state}>
          <span className={`raylab-Swatch raylab-Fill raylab-mod-${state}`} />
          {number(counts[state])} {state}
          {state === 'running' && cell.gpus.length > 0 && ` on ${gpuList(cell.gpus)}`}{' '}
        </span>
      ))}
    </p>
  );
}

function Functions({ cell }: { cell: Cell }): React.JSX.Element {
  const unfinishedFirst = [...cell.functions].sort(
    (a, b) => Number(unfinished(b.counts) > 0) - Number(unfinished(a.counts) > 0)
  );
  const [shown, more] = useLimit(unfinishedFirst, MAX_FUNCTIONS);
  return (
    <>
      <ul className="raylab-Parts raylab-Functions" aria-label="Functions">
        {shown.map(({ name, counts }) => (
          <li key={name}>
            <span className="raylab-Clipped" title={name}>
              {name}
            </span>
            <Bar counts={counts} label={name} />
            <span className="raylab-Parts-facts">
              {number(total(counts) - unfinished(counts))} of {number(total(counts))}
            </span>
          </li>
        ))}
      </ul>
      {more}
    </>
  );
}

/** Shows what a run's tasks gave to `raylab.report`. */
function Reported({ cell }: { cell: Cell }): React.JSX.Element {
  const state = isWorking(cell) ? 'running' : cell.state;
  // A number that several tasks report has no single value. The Numbers tab has each task's.
  const shared = new Set(cell.ranges.flatMap(({ name }) => [name, 'step']));
  const ofOneTask = Object.entries(cell.metrics).filter(([name]) => !shared.has(name));
  return (
    <>
      {cell.done !== null && (
        <ul className="raylab-Parts">
          <li>
            <span>Progress</span>
            <ProgressBar of={{ ...cell, state }} label="Reported progress" />
            <span className="raylab-Parts-facts raylab-Quiet">{amountInWords(cell)}</span>
          </li>
        </ul>
      )}
      <Metrics of={{ ...cell, metrics: Object.fromEntries(ofOneTask) }} />
    </>
  );
}
