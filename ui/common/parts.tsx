import { caretDownIcon, caretRightIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import {
  STATES,
  isManaged,
  total,
  unfinished,
  type HolderGroup,
  type TaskState
} from '../records/facts';
import { DOT, number } from '../records/format';
import type { CellRef, Counts, Problem } from '../records/wire';
import { cellName, countsInWords } from '../records/wording';
import type { CellActions } from './actions';

type ButtonProps = React.ButtonHTMLAttributes<HTMLButtonElement>;

export function SmallButton({ className = '', ...props }: ButtonProps): React.JSX.Element {
  return <button type="button" className={`raylab-SmallButton ${className}`} {...props} />;
}

export function LinkButton({ className = '', ...props }: ButtonProps): React.JSX.Element {
  return <button type="button" className={`raylab-Link ${className}`} {...props} />;
}

/** A title that opens and closes what is below it. */
export function Toggle(props: ButtonProps & { isOpen: boolean }): React.JSX.Element {
  const { isOpen, children, ...rest } = props;
  const Caret = (isOpen ? caretDownIcon : caretRightIcon).react;
  return (
    <button type="button" className="raylab-Strip-toggle" aria-expanded={isOpen} {...rest}>
      <Caret tag="span" />
      <span className="raylab-Strip-title">{children}</span>
    </button>
  );
}

/** Returns the first `limit` items, and a button that shows the others if there are any. */
export function useLimit<T>(items: readonly T[], limit: number): [readonly T[], React.ReactNode] {
  const [showsAll, setShowsAll] = React.useState(false);
  const button = items.length > limit && (
    <LinkButton
      className="raylab-More"
      aria-expanded={showsAll}
      onClick={() => setShowsAll(!showsAll)}
    >
      {showsAll ? 'Show fewer' : `and ${number(items.length - limit)} more`}
    </LinkButton>
  );
  return [showsAll ? items : items.slice(0, limit), button];
}

/** A message from the server, which puts code between backticks. */
export function Message({ text }: { text: string }): React.ReactNode {
  return text
    .split(/`([^`]+)`/)
    .map((piece, index) => (index % 2 ? <code key={index}>{piece}</code> : piece));
}

/** A line from `joinWithDots`. If it must wrap, it does so at a dot. */
export function Phrases({ text }: { text: string }): React.ReactNode {
  return text.split(DOT).map((phrase, index, all) => (
    <React.Fragment key={index}>
      {index > 0 && ' '}
      <span className="raylab-Phrase">
        {phrase}
        {index < all.length - 1 && DOT.trimEnd()}
      </span>
    </React.Fragment>
  ));
}

export function StateName({ state }: { state: TaskState }): React.JSX.Element {
  return (
    <>
      <span className={`raylab-Swatch raylab-Fill raylab-mod-${state}`} />
      {state}
    </>
  );
}

/** A bar for work that is counted in its own units. It is hatched while the total is unknown. */
export function ProgressBar(props: {
  of: { done: number | null; total: number | null; state: TaskState };
  label: string;
}): React.JSX.Element {
  const { done, total, state } = props.of;
  const share = total ? Math.min(1, (done ?? 0) / total) : null;
  const isIndeterminate = share === null && state === 'running';
  return (
    <div
      className={`raylab-Bar ${isIndeterminate ? 'raylab-mod-indeterminate' : ''}`}
      role="progressbar"
      aria-label={props.label}
      aria-valuemin={0}
      aria-valuemax={total ?? undefined}
      aria-valuenow={total ? Math.min(done ?? 0, total) : undefined}
    >
      <span
        className={`raylab-Fill raylab-mod-${state === 'running' || state === 'waiting' ? 'advancing' : state}`}
        style={{ flexGrow: share ?? Number(state === 'finished') }}
      />
    </div>
  );
}

export function Bar({ counts, label }: { counts: Counts; label: string }): React.JSX.Element {
  return (
    <div
      className="raylab-Bar"
      role="progressbar"
      aria-label={label}
      aria-valuemin={0}
      aria-valuemax={total(counts)}
      aria-valuenow={total(counts) - unfinished(counts)}
      aria-valuetext={countsInWords(counts)}
      title={countsInWords(counts)}
    >
      {STATES.map(state => (
        <span
          key={state}
          className={`raylab-Fill raylab-mod-${state}`}
          style={{ flexGrow: counts[state], minWidth: counts[state] ? 2 : 0 }}
        />
      ))}
    </div>
  );
}

/** Cancels tasks. If some keep running, the button then offers to end their processes. */
export function CancelButton(props: {
  target: string;
  isRunning: boolean;
  /** The work has ended already, and only its processes are left. */
  needsForce?: boolean;
  showsTarget?: boolean;
  onCancel: (force: boolean) => void;
}): React.JSX.Element {
  const [wasClicked, setWasClicked] = React.useState(false);
  const force = props.needsForce || (wasClicked && props.isRunning);
  return (
    <SmallButton
      className={force ? 'raylab-mod-warn' : ''}
      aria-label={`${force ? 'Force stop' : 'Cancel'} ${props.target}`}
      title={
        force
          ? 'End the worker processes, and ask before ending an actor'
          : 'Drop what waits, and interrupt what runs'
      }
      onClick={event => {
        // Ignore the second click of a double click, which would otherwise force the stop.
        if (event.detail < 2) {
          props.onCancel(force);
          setWasClicked(true);
        }
      }}
    >
      {force ? 'Force stop' : 'Cancel'}
      {props.showsTarget && ` ${props.target}`}
    </SmallButton>
  );
}

export function CellLink(props: { cell: CellRef; actions: CellActions }): React.JSX.Element {
  return (
    <LinkButton title="Go to the cell" onClick={() => props.actions.reveal(props.cell)}>
      {cellName(props.cell)}
    </LinkButton>
  );
}

export function ReleaseButton(props: {
  clusterId: string;
  holders: HolderGroup;
  actions: CellActions;
  showsName?: boolean;
}): React.JSX.Element | null {
  const { clusterId, holders, actions, showsName } = props;
  const [holder] = holders;
  if (!holder.releasable || isManaged(holder)) {
    return null;
  }
  const verb = holders.length > 1 ? 'Release all' : 'Release';
  return (
    <SmallButton
      aria-label={`${verb} ${holder.name}`}
      onClick={() => actions.release(clusterId, holders)}
    >
      {showsName ? `${verb} ${holder.name}` : verb}
    </SmallButton>
  );
}

export function DeleteButton(props: {
  clusterId: string;
  application: string;
  actions: CellActions;
  showsName?: boolean;
}): React.JSX.Element {
  const { clusterId, application, actions, showsName } = props;
  return (
    <SmallButton
      aria-label={`Delete ${application}`}
      title="Delete this application, and no other"
      onClick={() => actions.deleteApplication(clusterId, application)}
    >
      {showsName ? `Delete ${application}` : 'Delete'}
    </SmallButton>
  );
}

export function DashboardLink(
  props: React.AnchorHTMLAttributes<HTMLAnchorElement>
): React.JSX.Element {
  return <a className="raylab-Link" target="_blank" rel="noreferrer" {...props} />;
}

export function ProblemView({ problem }: { problem: Problem }): React.JSX.Element {
  return (
    <div className="raylab-Callout raylab-mod-error" role="alert">
      <p>{problem.message}</p>
      {problem.hint && <p className="raylab-Quiet">{problem.hint}</p>}
      {problem.log && (
        <details>
          <summary>The end of Ray&apos;s log</summary>
          <pre className="raylab-Pre" tabIndex={0}>
            {problem.log}
          </pre>
        </details>
      )}
    </div>
  );
}

export function SimulatedBadge(): React.JSX.Element {
  return (
    <span className="raylab-Badge" title="Ray schedules these GPUs, but CUDA can't use them.">
      simulated
    </span>
  );
}
