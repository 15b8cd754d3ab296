import * as React from 'react';

import { ownMetrics } from '../records/facts';
import { metric, number } from '../records/format';
import type { Curve, Progress } from '../records/wire';
import { useLimit } from './parts';
import { nearestPoint, plot } from './plot';

const MAX_METRICS = 6;
const SIZES = { small: { width: 64, height: 18 }, large: { width: 104, height: 30 } };

/** Shows the latest value of each reported number, with its curve. */
export function Metrics({ of }: { of: Progress }): React.JSX.Element | null {
  const [shown, more] = useLimit(ownMetrics(of), MAX_METRICS);
  if (!shown.length) {
    return null;
  }
  return (
    <div className="raylab-Metrics" role="group" aria-label="Metrics">
      {shown.map(([name, value]) => {
        const curve = of.curves.find(candidate => candidate.name === name);
        return (
          <div key={name} className="raylab-Metric">
            <span className="raylab-Metric-text">
              <span className="raylab-Clipped raylab-Quiet" title={name}>
                {name}
              </span>{' '}
              <span>{metric(value)}</span>
            </span>
            {curve && <CurveView curve={curve} size="large" />}
          </div>
        );
      })}
      {more}
    </div>
  );
}

/** Draws a curve. The pointer or the arrow keys choose a point, whose step and value are shown. */
export function CurveView(props: {
  curve: Curve;
  size: keyof typeof SIZES;
  /** Tells it apart from other curves of the same number. */
  owner?: string;
}): React.JSX.Element | null {
  const { curve, owner } = props;
  const { width, height } = SIZES[props.size];
  // A step is kept and not an index, because a growing curve is thinned. Infinity follows its end.
  const [chosenStep, setChosenStep] = React.useState<number | null>(null);
  const points = plot(curve, width, height);
  const last = points.at(-1);
  if (!last) {
    return null;
  }
  const current = points.find(({ step }) => step >= (chosenStep ?? Infinity)) ?? last;
  const text = `${curve.name} ${metric(current.value)} at step ${number(current.step)}`;
  const line = points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join(' ');

  const onKeyDown = (event: React.KeyboardEvent) => {
    const move = KEY_MOVES[event.key];
    if (move) {
      const index = Math.max(0, points.indexOf(current) + move);
      setChosenStep(points[index]?.step ?? Infinity);
    } else if (event.key === 'Escape') {
      setChosenStep(null);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };
  const onPointerMove = (event: React.PointerEvent) => {
    const box = event.currentTarget.getBoundingClientRect();
    setChosenStep(nearestPoint(points, ((event.clientX - box.left) * width) / box.width).step);
  };
  return (
    <span
      className="raylab-Curve"
      role="slider"
      tabIndex={0}
      aria-label={owner ? `Curve of ${curve.name} in ${owner}` : `Curve of ${curve.name}`}
      aria-valuemin={points[0]!.step}
      aria-valuemax={last.step}
      aria-valuenow={current.step}
      aria-valuetext={text}
      onKeyDown={onKeyDown}
      onPointerMove={onPointerMove}
      onPointerLeave={() => setChosenStep(null)}
      onFocus={() => setChosenStep(step => step ?? Infinity)}
      onBlur={() => setChosenStep(null)}
    >
      <svg width={width} height={height} aria-hidden="true">
        <polygon points={`${points[0]!.x},${height} ${line} ${last.x},${height}`} />
        <polyline points={line} />
        {chosenStep !== null && <line x1={current.x} x2={current.x} y1={0} y2={height} />}
        <circle cx={current.x} cy={current.y} r={chosenStep === null ? 2 : 3} />
      </svg>
      {chosenStep !== null && <span className="raylab-Curve-tip">{text}</span>}
    </span>
  );
}

/** How many points each key moves by. */
const KEY_MOVES: Record<string, number | undefined> = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity
};
