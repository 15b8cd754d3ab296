import { caretDownIcon, caretRightIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { CellActions } from './actions';
import { Details } from './details/Details';
import type { DetailSource } from './details/source';
import { duration, exactDuration, joinWithDots, number, plural } from './format';
import { useNow } from './hooks';
import { Bar, CancelButton, CellLink, LinkButton, ReleaseButton } from './parts';
import {
  STATES,
  cellKey,
  groupHolders,
  hasRunningTasks,
  inFlight,
  total,
  unfinished,
  type HolderGroup
} from './records';
import type { Advice, Cell, CellRef, Waiting } from './wire';
import { cellTitle, countsInWords, gpuList, holderName } from './wording';

const MAX_REASONS = 4;
const MAX_FUNCTIONS = 6;
const MAX_HOLDER_GROUPS = 5;

interface Props {
  cell: Cell;
  /** The server can't be reached, so the counts may be out of date. */
  isStale: boolean;
  isOpen: boolean;
  onToggle: () => void;
  clock: () => number;
  actions: CellActions;
  source: DetailSource;
}

/** Shows a cell's work: a progress bar while it runs, and a one-line summary afterwards. */
export function Strip(props: Props): React.JSX.Element {
  const { cell, isStale, actions } = props;
  const { counts } = cell;
  const isLive = inFlight(cell) > 0 && !isStale;
  const hasUnfinishedTasks = unfinished(counts) > 0;
  const now = useNow(props.clock, isLive);
  const canOpen = total(counts) > 0 && !cell.lost && !isStale;
  const isOpen = canOpen && props.isOpen;
  const Caret = (isOpen ? caretDownIcon : caretRightIcon).react;
  const appearance = isLive || cell.waiting.length ? 'live' : 'quiet';
  return (
    <div className={`raylab-Strip raylab-mod-${appearance}`} role="group" aria-label="Ray tasks">
      <div className="raylab-Strip-head">
        <button
          type="button"
          className="raylab-Strip-toggle"
          aria-expanded={isOpen}
          aria-label={`Details of ${cellTitle(cell)}`}
          disabled={!canOpen}
          onClick={props.onToggle}
        >
          <Caret tag="span" />
          <span className="raylab-Strip-title">{cellTitle(cell)}</span>
        </button>
        {hasUnfinishedTasks && <Bar counts={counts} label={cellTitle(cell)} />}
        <span className="raylab-Strip-summary">
          {hasUnfinishedTasks ? progress(cell, isStale ? null : now) : <FinalSummary cell={cell} />}
        </span>
        {isLive && (
          <CancelButton
            target="this cell's tasks"
            isRunning={hasRunningTasks(cell)}
            onCancel={force => actions.cancel(cell, force)}
          />
        )}
      </div>
      <div className="raylab-Strip-body">
        {hasUnfinishedTasks && <Legend cell={cell} />}
        {(hasUnfinishedTasks || isOpen) && cell.functions.length > 1 && <Functions cell={cell} />}
        {!isStale &&
          cell.waiting
            .filter(({ reason }) => reason !== 'starting' || !counts.running)
            .slice(0, MAX_REASONS)
            .map((waiting, index) => (
              <WaitingReason key={index} waiting={waiting} cell={cell} actions={actions} />
            ))}
        {total(cell.nested) > 0 && <p>Nested tasks: {countsInWords(cell.nested)}</p>}
        {total(cell.earlier) > 0 && <p>From an earlier run: {countsInWords(cell.earlier)}</p>}
        {cell.held.length > 0 && !isStale && <HeldResources cell={cell} actions={actions} />}
        {!isStale && cell.advice.map(advice => <AdviceNote key={advice.message} advice={advice} />)}
        {cell.partial && <p className="raylab-Quiet">{cell.partial}</p>}
        {cell.lost && <p role="status">{cell.lost} This work ended with it.</p>}
        {isStale && inFlight(cell) > 0 && (
          <p role="status">Disconnected from the server. These counts may be out of date.</p>
        )}
        {isOpen && (
          <Details cell={cell} now={now} isLive={isLive} actions={actions} source={props.source} />
        )}
      </div>
    </div>
  );
}

function progress(cell: Cell, now: number | null): string {
  const all = total(cell.counts);
  const left = now && cell.expected_end ? cell.expected_end - now : 0;
  return joinWithDots([
    `${number(all - unfinished(cell.counts))} of ${number(all)}`,
    now && duration(now - cell.started_at),
    left >= 1 && `about ${duration(left)} left`
  ]);
}

function FinalSummary({ cell }: { cell: Cell }): React.JSX.Element | null {
  const { counts, ended_at, started_at } = cell;
  if (!total(counts)) {
    return null;
  }
  return (
    <span className={counts.failed ? 'raylab-Failed' : undefined}>
      {joinWithDots([countsInWords(counts), ended_at && exactDuration(ended_at - started_at)])}
    </span>
  );
}

function Legend({ cell }: { cell: Cell }): React.JSX.Element {
  return (
    <p className="raylab-Legend">
      {STATES.filter(state => cell.counts[state]).map(state => (
        <span key={state}>
          <span className={`raylab-Swatch raylab-Fill raylab-mod-${state}`} />
          {number(cell.counts[state])} {state}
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
  const hidden = unfinishedFirst.length - MAX_FUNCTIONS;
  return (
    <div className="raylab-Functions">
      {unfinishedFirst.slice(0, MAX_FUNCTIONS).map(({ name, counts }) => (
        <React.Fragment key={name}>
          <span className="raylab-Clipped">{name}</span>
          <Bar counts={counts} label={name} />
          <span>
            {number(total(counts) - unfinished(counts))} of {number(total(counts))}
          </span>
        </React.Fragment>
      ))}
      {hidden > 0 && <span>and {number(hidden)} more</span>}
    </div>
  );
}

function WaitingReason(props: {
  waiting: Waiting;
  cell: Cell;
  actions: CellActions;
}): React.JSX.Element {
  const { waiting, cell, actions } = props;
  const isInfeasible = waiting.reason === 'infeasible';
  const otherCells = new Map<string, CellRef>();
  for (const holder of waiting.holders) {
    if (holder.cell && cellKey(holder.cell) !== cellKey(cell)) {
      otherCells.set(cellKey(holder.cell), holder.cell);
    }
  }
  const needsName = waiting.name !== cellTitle(cell);
  const holderGroups = groupHolders(waiting.holders);
  return (
    <p
      className={`raylab-Reason ${isInfeasible ? 'raylab-Callout raylab-mod-warn' : ''}`}
      data-reason={waiting.reason}
      role={isInfeasible ? 'alert' : undefined}
    >
      <span>
        {needsName && `${waiting.name}: `}
        {waiting.message}
      </span>
      {[...otherCells].map(([key, otherCell]) => (
        <CellLink key={key} cell={otherCell} actions={actions} />
      ))}
      {holderGroups.map(([first]) => (
        <ReleaseButton
          key={first.id}
          holders={[first]}
          actions={actions}
          showsName={holderGroups.length > 1}
        />
      ))}
    </p>
  );
}

/** A message puts code between backticks. */
function AdviceNote({ advice }: { advice: Advice }): React.JSX.Element {
  return (
    <p
      className="raylab-Advice raylab-Callout raylab-mod-warn"
      data-code={advice.code}
      role="status"
    >
      {advice.message
        .split('`')
        .map((text, index) => (index % 2 ? <code key={index}>{text}</code> : text))}
    </p>
  );
}

function HeldResources({ cell, actions }: { cell: Cell; actions: CellActions }): React.JSX.Element {
  const [showsEach, setShowsEach] = React.useState(false);
  const shown = showsEach
    ? cell.held.map((holder): HolderGroup => [holder])
    : groupHolders(cell.held).slice(0, MAX_HOLDER_GROUPS);
  return (
    <p className="raylab-Reason raylab-Held">
      <span>Keeps alive:</span>
      {shown.map(holders => {
        const gpus = holders.reduce((sum, { resources }) => sum + (resources.GPU ?? 0), 0);
        return (
          <span key={holders[0].id}>
            {holderName(...holders)}
            {gpus ? ` (${plural(gpus, 'GPU')})` : ''}{' '}
            <ReleaseButton holders={holders} actions={actions} />
          </span>
        );
      })}
      {shown.length < cell.held.length && (
        <LinkButton onClick={() => setShowsEach(true)}>List each</LinkButton>
      )}
    </p>
  );
}
